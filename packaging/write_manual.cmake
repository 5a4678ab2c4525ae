# Writes the man page from the program's own help. Takes -Dprogram=, -Dversion= and -Doutput=.
function(help_of result)
    execute_process(COMMAND ${program} ${ARGN} --help OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
    string(REPLACE "\\" "\\e" text "${text}")
    string(REPLACE "-" "\\-" text "${text}")
    string(REGEX REPLACE "\n([.'])" "\n\\\\&\\1" text "${text}")
    string(STRIP "${text}" text)
    set(${result} "${text}" PARENT_SCOPE)
endfunction()

help_of(overview)
set(page ".TH TARUCA 1 \"\" \"Taruca ${version}\"\n.SH NAME\ntaruca \\- run language models\n")
string(APPEND page ".SH DESCRIPTION\n.nf\n${overview}\n.fi\n.SH COMMANDS\n")
string(REGEX MATCHALL "\n  [a-z]+" commands "${overview}")
list(TRANSFORM commands STRIP)
foreach(command IN LISTS commands)
    help_of(help ${command})
    # Each option becomes a paragraph, so that its description wraps.
    string(REGEX REPLACE "\n    +" "  " help "${help}")
    string(REGEX REPLACE "\n  ([^ \n]+( [^ \n]+)*)  +" "\n.TP\n\\\\fB\\1\\\\fR\n" help "${help}")
    string(REGEX REPLACE "\n+(Usage:|Positionals:|Options:)" "\n.PP\n\\1" help "${help}")
    string(APPEND page ".SS ${command}\n${help}\n")
endforeach()
string(APPEND page [[
.SH ENVIRONMENT
.TP
.B TARUCA_ISA
Caps the instruction set: amx, avx512, avxvnni, avx2, i8mm, neon, armv8 or scalar.
.TP
.B HF_TOKEN, HF_HOME, HF_ENDPOINT, HF_HUB_OFFLINE
As for other clients of the Hugging Face hub, whose cache folder Taruca shares.
.TP
.B TARUCA_API_KEY, LLAMA_API_KEY
A key that the server's clients must bring.
.TP
.B TARUCA_NO_HISTORY, OLLAMA_NOHISTORY
With 1, a chat keeps nothing that you type on disk.
.TP
.B XDG_DATA_HOME
Holds taruca/history and taruca/chats. By default ~/.local/share.
.TP
.B TARUCA_QUANT_DIR
Holds the weights that were quantized while loading. By default ~/.cache/taruca/quantized.
.TP
.B OLLAMA_MODELS
Ollama's store, whose models Taruca runs in place.
.TP
.B LLAMA_ARG_*
Flags for the server, as llama\-server names them.
.TP
.B TARUCA_VULKAN_WITHOUT
Features that a Vulkan driver gets wrong: dots, matrices or dots,matrices.
.TP
.B TARUCA_NCCL
With 0, ranks do not use NCCL.
.SH EXIT STATUS
0 for success, 1 for a failure and 2 for wrong usage.
]])
file(WRITE ${output} "${page}")
