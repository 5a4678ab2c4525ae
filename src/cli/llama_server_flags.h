#pragma once

#include <string_view>
#include <utility>

// What becomes of the flags of llama-server that `serve` lacks. Spaces separate the words of a list.
namespace taruca::llama_server {

// Theirs, and ours. Each takes a value.
inline constexpr std::pair<std::string_view, std::string_view> synonyms[] = {
    {"--cors-origins", "--allow-origin"},
    {"--predict", "-n"},
    {"-np", "--parallel"},
    {"--kv-unified-per-slot", "-c"},
    {"-mm", "--mmproj"},
    {"-to", "--timeout"},
    {"-r --reverse-prompt", "--stop"},
    {"-rea", "--reasoning"},
    {"-cram", "--cache-ram"},
    {"--slot-save-path", "--cache-dir"},
    {"--sleep-idle-seconds", "--idle-unload"},
    {"--spec-draft-model -hfd -hfrd --hf-repo-draft --spec-draft-hf", "--draft-model"}};

// A switch of theirs, and all the words that it stands for.
inline constexpr std::pair<std::string_view, std::string_view> shortcuts[] = {
    {"--embd-gemma-default", "-hf ggml-org/embeddinggemma-300M-qat-q4_0-GGUF --port 8011"},
    {"--fim-qwen-1.5b-default", "-hf ggml-org/Qwen2.5-Coder-1.5B-Q8_0-GGUF --port 8012"},
    {"--fim-qwen-3b-default", "-hf ggml-org/Qwen2.5-Coder-3B-Q8_0-GGUF --port 8012"},
    {"--fim-qwen-7b-default", "-hf ggml-org/Qwen2.5-Coder-7B-Q8_0-GGUF --port 8012"},
    {"--fim-qwen-7b-spec",
     "-hf ggml-org/Qwen2.5-Coder-7B-Q8_0-GGUF -md ggml-org/Qwen2.5-Coder-0.5B-Q8_0-GGUF --port 8012"},
    {"--fim-qwen-14b-spec",
     "-hf ggml-org/Qwen2.5-Coder-14B-Q8_0-GGUF -md ggml-org/Qwen2.5-Coder-0.5B-Q8_0-GGUF --port 8012"},
    {"--fim-qwen-30b-default", "-hf ggml-org/Qwen3-Coder-30B-A3B-Instruct-Q8_0-GGUF --port 8012"},
    {"--gpt-oss-20b-default",
     "-hf ggml-org/gpt-oss-20b-GGUF --port 8013 --temp 1 --top-p 1 --top-k 0 --min-p 0.01"},
    {"--gpt-oss-120b-default",
     "-hf ggml-org/gpt-oss-120b-GGUF --port 8013 --temp 1 --top-p 1 --top-k 0 --min-p 0.01"},
    {"--vision-gemma-4b-default", "-hf ggml-org/gemma-3-4b-it-qat-GGUF --port 8014"},
    {"--vision-gemma-12b-default", "-hf ggml-org/gemma-3-12b-it-qat-GGUF --port 8014"}};

struct Group {
    std::string_view reason;
    std::string_view switches;  // these may be followed by on, off or auto
    std::string_view valued;
};

inline constexpr Group dropped[] = {
    {"not needed here",
     "--jinja -fa --flash-attn --no-flash-attn -no-fa -cb --cont-batching -nocb --no-cont-batching --mmap "
     "--no-mmap --mlock --swa-full --warmup --no-warmup --metrics -fit --fit -fmoe --fused-moe -no-fmoe -rtr "
     "--run-time-repack -kvu --kv-unified -no-kvu --no-kv-unified --repack -nr --no-repack "
     "--no-context-shift "
     "--cache-prompt --webui --ui --slots --no-slots --props --perf --no-perf -dio --direct-io -ndio "
     "--no-direct-io --prefill-assistant --mmproj-auto --cache-idle-slots --no-cache-idle-slots "
     "--spec-default "
     "--models-autoload -e --escape --no-escape --check-tensors --no-skip-chat-parsing -no-ag --no-agent "
     "--no-ui-mcp-proxy --no-webui-mcp-proxy --ui-mcp-proxy-allow-private-urls --allow-unauthenticated-tools",
     "-b --batch-size -ub --ubatch-size --ctx-checkpoints -ctxcp --swa-checkpoints -cpent "
     "--checkpoint-every-n-tokens --cache-reuse -mla --mla-use -amb --attention-max-batch -tb "
     "--threads-batch "
     "--threads-http --prio --prio-batch --poll --poll-batch --numa -dt --defrag-thold -sps "
     "--slot-prompt-similarity -fitt --fit-target -fitc --fit-ctx --keep -lm --load-mode -lzm --lazy-mode "
     "-cms "
     "--checkpoint-min-step --models-memory-margin --tags --mtmd-batch-max-tokens"},
    {"the placement is worked out, and printed",
     "-kvo --kv-offload -nkvo --no-kv-offload --op-offload --no-op-offload --no-host --mmproj-offload -cmoed "
     "--cpu-moe-draft --spec-draft-cpu-moe -bs --backend-sampling --spec-draft-backend-sampling "
     "--no-spec-draft-backend-sampling",
     "-ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl -devd --device-draft "
     "--spec-draft-device -otd --override-tensor-draft --spec-draft-override-tensor -ncmoed "
     "--n-cpu-moe-draft "
     "--spec-draft-n-cpu-moe --spec-draft-ncmoe --moe-cache-mib --moe-cache-cpu-share"},
    {"threads keep to the process's affinity, which taskset sets", "",
     "-C --cpu-mask -Cr --cpu-range --cpu-strict -Cb --cpu-mask-batch -Crb --cpu-range-batch "
     "--cpu-strict-batch"},
    {"a draft model shares the model's threads and settings", "",
     "-cd --ctx-size-draft -td --threads-draft --spec-draft-threads -tbd --threads-batch-draft "
     "--spec-draft-threads-batch -Cd --cpu-mask-draft --spec-draft-cpu-mask -Crd --cpu-range-draft "
     "--spec-draft-cpu-range --cpu-strict-draft --spec-draft-cpu-strict --prio-draft --spec-draft-prio "
     "--poll-draft --spec-draft-poll -Cbd --cpu-mask-batch-draft --spec-draft-cpu-mask-batch "
     "--cpu-strict-batch-draft --spec-draft-cpu-strict-batch --prio-batch-draft --spec-draft-prio-batch "
     "--poll-batch-draft --spec-draft-poll-batch -ctkd -ctvd --cache-type-k-draft --cache-type-v-draft "
     "--spec-draft-type-k --spec-draft-type-v --spec-draft-n-ubatch --spec-draft-sampling"},
    {"drafts find their own length", "",
     "--draft-max --draft-n --draft-min --draft-n-min --draft-p-min --draft-p-split --spec-draft-n-max "
     "--spec-draft-n-min --spec-draft-p-min --spec-draft-p-split --spec-ngram-size-n --spec-ngram-size-m "
     "--spec-ngram-min-hits --spec-ngram-mod-n-min --spec-ngram-mod-n-max --spec-ngram-mod-n-match "
     "--spec-ngram-simple-size-n --spec-ngram-simple-size-m --spec-ngram-simple-min-hits "
     "--spec-ngram-map-k-size-n --spec-ngram-map-k-size-m --spec-ngram-map-k-min-hits "
     "--spec-ngram-map-k4v-size-n --spec-ngram-map-k4v-size-m --spec-ngram-map-k4v-min-hits"},
    {"n-grams are looked up in each request's own text", "",
     "-lcs --lookup-cache-static -lcd --lookup-cache-dynamic"},
    {"give --mmproj a file; a hub name brings its own", "", "-mmu --mmproj-url"},
    {"a reply ends when the context is full; --truncate shortens chats", "--context-shift", ""},
    {"templates are always Jinja", "--no-jinja", ""},
    {"the template decides, and may have a variable for --chat-template-kwargs",
     "--reasoning-preserve --no-reasoning-preserve", ""},
    {"reasoning is ended by its marker alone", "", "--reasoning-budget-message"},
    {"an allowed origin may use any method and header, and needs no cookies",
     "--cors-credentials --no-cors-credentials", "--cors-methods --cors-headers"},
    {"the chat page keeps its own settings, and calls MCP servers itself", "--ui-mcp-proxy --webui-mcp-proxy",
     "--ui-config --webui-config --ui-config-file --webui-config-file"},
    {"one plain log goes to standard error",
     "-v --verbose --log-verbose --log-disable --log-colors --log-prefix --no-log-prefix --log-timestamps "
     "--no-log-timestamps --log-jsonl --no-log-jsonl",
     "--log-file -lv --verbosity --log-verbosity --log-prompts-dir"}};

// To go on without these would mislead.
inline constexpr Group refused[] = {
    {"download the file, or give a hub name", "", "-mu --model-url -dr --docker-repo"},
    {"the parts of a model are found beside its first file", "", "--ple --shard"},
    {"start it with mpirun to share a model among machines", "", "--rpc"},
    {"it runs no tools, and leaves that to its clients", "-ag --agent",
     "--tools --tools-runtime --mcp-servers-config --mcp-servers-json"},
    {"it opens no path or URL that a request names; send the file itself", "--media-allow-private-urls",
     "--media-path"},
    {"it opens no tunnel", "--connect", "--connect-code"},
    {"one process has the port, and serves requests together", "--reuse-port", ""},
    {"it makes no speech", "", "--tts-lang --tts-voice"},
    {"a chat's last message from the assistant is always continued", "--no-prefill-assistant", ""},
    {"use --reasoning-format none, or /apply-template and /v1/completions", "--skip-chat-parsing", ""},
    {"send 'embd_normalize' with each request", "", "--embd-normalize"},
    {"YaRN's mix and magnitude follow its scale; see --override-kv ARCH.rope.scaling.attn_factor", "",
     "--yarn-ext-factor --yarn-attn-factor"},
    {"drafts are always checked, and 'taruca bench' measures them", "",
     "--spec-synth-len --spec-synth-rates"},
    {"use 'taruca list'", "-cl --cache-list", ""}};

// The LLAMA_ARG_ variables that make a difference here.
inline constexpr std::string_view variables =
    "AGENT API_KEY_FILE API_PREFIX CACHE_PROMPT CACHE_RAM CACHE_TYPE_K CACHE_TYPE_V CHAT_TEMPLATE "
    "CHAT_TEMPLATE_FILE CHAT_TEMPLATE_KWARGS CONNECT CORS_ORIGINS CPU_MOE CTX_SIZE DEVICE DOCKER_REPO "
    "EMBEDDINGS "
    "FREQUENCY_PENALTY HOST IMAGE_MAX_TOKENS IMAGE_MIN_TOKENS KV_UNIFIED_PER_SLOT MAIN_GPU "
    "MCP_SERVERS_CONFIG "
    "MCP_SERVERS_JSON MIN_P MMPROJ MMPROJ_AUTO MMPROJ_OFFLOAD MMPROJ_URL MODELS_AUTOLOAD MODELS_DIR "
    "MODELS_MAX "
    "MODELS_PRESET MODEL_URL N_CPU_FFN N_CPU_MOE N_GPU_LAYERS N_PARALLEL N_PREDICT OFFLINE OVERRIDE_TENSOR "
    "POOLING "
    "PORT PREFILL_ASSISTANT PRESENCE_PENALTY REASONING REASONING_EFFORT REPEAT_PENALTY RERANKING "
    "ROPE_FREQ_BASE "
    "ROPE_FREQ_SCALE ROPE_SCALE ROPE_SCALING_TYPE RPC SHARD SKIP_CHAT_PARSING SLOT_SAVE_PATH "
    "SPEC_DRAFT_HF_REPO "
    "SPEC_DRAFT_MODEL SPEC_TYPE SPLIT_MODE SSE_PING_INTERVAL SSL_CERT_FILE SSL_KEY_FILE STATIC_PATH "
    "TEMPERATURE "
    "TENSOR_SPLIT THINK THINK_BUDGET THREADS TIMEOUT TOOLS TOP_K TOP_P UI YARN_ATTN_FACTOR YARN_BETA_FAST "
    "YARN_BETA_SLOW YARN_EXT_FACTOR YARN_ORIG_CTX";

// Those whose flag has another name, with those that only a preset would hold.
inline constexpr std::pair<std::string_view, std::string_view> renamed_variables[] = {
    {"batch", "batch-size"},
    {"ubatch", "ubatch-size"},
    {"checkpoint-min-spacing-nt", "checkpoint-min-step"},
    {"endpoint-metrics", "metrics"},
    {"endpoint-props", "props"},
    {"endpoint-slots", "slots"},
    {"n-parallel", "parallel"},
    {"rope-scaling-type", "rope-scaling"},
    {"spec-draft-cache-type-k", "spec-draft-type-k"},
    {"spec-draft-cache-type-v", "spec-draft-type-v"},
    {"spec-draft-hf-repo", "spec-draft-hf"},
    {"static-path", "path"},
    {"think", "reasoning-format"},
    {"think-budget", "reasoning-budget"},
    {"think-budget-message", "reasoning-budget-message"}};

}  // namespace taruca::llama_server
