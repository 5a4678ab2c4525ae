#version 460
#define ARGUMENTS AttendArguments
#include "common.glsl"
#include "cache.glsl"
#include "functions.glsl"
#include "segments.glsl"

// A block of queries reads each key and value once. For the scores a thread is a position, and for the
// weighted sum it is four columns of a quarter of the queries.
const int block_size = kernel_size;
const int own_queries = block_size / 4;
const int loads = 32 / block_size;  // in flight at once: the less arithmetic, the more must hide their delay
const int staged_quads = 16;
const int score_stride = segment_positions + 8;  // which spreads the softmax's reads over the banks

struct Query {
    int line;  // among the heads of all rows
    int index;
    ivec2 visible;  // empty for a place past the end of the run
};

shared Query queries[block_size];
shared vec4 staged[block_size * staged_quads];
shared float scores[block_size * score_stride];  // and then the weights
shared float part_largest[block_size * 8];
shared float part_sums[block_size * 8];
shared vec2 totals[block_size];
shared vec2 shares[block_size];

void stage_queries(int first_quad) {
    EACH(index, block_size * staged_quads) {
        Floats source = line_of(the.queries, queries[index / staged_quads].line, the.key_size);
        const int first = 4 * (first_quad + index % staged_quads);
        vec4 quad;
        [[unroll]] for (int part = 0; part < 4; ++part)
            quad[part] = padded(source, first + part, the.key_size);
        staged[index] = quad;
    }
}

float add_dot(float sum, vec4 left, vec4 right) {
    precise float result =
        fma(left.w, right.w, fma(left.z, right.z, fma(left.y, right.y, fma(left.x, right.x, sum))));
    return result;
}

float score_of(Query query, int index, float product) {
    if (index < query.visible.x || index > query.visible.y) return lowest;
    const int head = query.line % the.heads;
    precise float score = soft_cap(the.soft_cap, product * the.scale);
    if (the.slopes != none) score -= element(the.slopes, head, 0) * abs(query.index - index);
    if (the.distance_bias != none) {
        const int offset = clamp(index - query.index, -the.reach, the.reach);
        score += Floats(the.distance_bias).at[head * (2 * the.reach + 1) + the.reach + offset];
    }
    return score;
}

// `range` is what the block sees of the segment. Nothing else is read: it may lack a page, or hold anything.
void find_scores(Addresses pages, int cache_head, int start, ivec2 range) {
    const int index = start + thread;
    const bool seen = index >= range.x && index <= range.y;
    const Slot slot = slot_of(the.keys, pages, cache_head, clamp(index, range.x, range.y));
    const int quads = divide_rounding_up(the.key_size, 4);
    float products[block_size];
    [[unroll]] for (int query = 0; query < block_size; ++query)
        products[query] = 0;
    for (int first = 0; first < quads; first += staged_quads) {
        barrier();
        stage_queries(first);
        barrier();
        for (int quad = 0; seen && quad < min(quads - first, staged_quads); quad += loads) {
            vec4 keys[loads];  // past the end, they meet zeros
            [[unroll]] for (int load = 0; load < loads; ++load)
                keys[load] = read_quad(the.keys, slot, min(first + quad + load, quads - 1));
            [[unroll]] for (int query = 0; query < block_size; ++query) {
                [[unroll]] for (int load = 0; load < loads; ++load)
                    products[query] =
                        add_dot(products[query], keys[load], staged[query * staged_quads + quad + load]);
            }
        }
    }
    [[unroll]] for (int query = 0; query < block_size; ++query)
        scores[query * score_stride + thread] = products[query];
    [[dont_unroll]] for (int query = 0; query < block_size; ++query) {
        const int place = query * score_stride + thread;
        scores[place] = score_of(queries[query], index, scores[place]);
    }
    barrier();
}

// Eight threads share a query. The first of them gets the segment's largest score and sum of weights.
vec2 find_weights() {
    const int query = thread / 8;
    const int first = query * score_stride + thread % 8;
    const int count = query < block_size ? segment_positions / 8 : 0;
    precise vec2 total = vec2(lowest, 0);
    for (int step = 0; step < count; ++step) total.x = max(total.x, scores[first + 8 * step]);
    if (count > 0) part_largest[thread] = total.x;
    barrier();
    if (count > 0) {
        [[unroll]] for (int part = 0; part < 8; ++part)
            total.x = max(total.x, part_largest[8 * query + part]);
        for (int step = 0; step < count; ++step) {
            const float score = scores[first + 8 * step];
            precise float weight = score == lowest ? 0 : exp(score - total.x);
            scores[first + 8 * step] = weight;
            total.y += weight;
        }
        part_sums[thread] = total.y;
    }
    barrier();
    if (count > 0 && thread % 8 == 0) {
        [[unroll]] for (int part = 1; part < 8; ++part)
            total.y += part_sums[thread + part];
    }
    return total;
}

void weigh_values(Addresses pages, int cache_head, int start, ivec2 range, int quad, int first_query,
                  out vec4 sums[own_queries]) {
    precise vec4 own[own_queries];
    [[unroll]] for (int query = 0; query < own_queries; ++query)
        own[query] = vec4(0);
    for (int first = range.x & -loads; first <= range.y; first += loads) {
        const Address head = slot_of(the.values, pages, cache_head, first).head;
        vec4 values[loads];  // outside the range, their weights are 0
        [[unroll]] for (int load = 0; load < loads; ++load)
            values[load] =
                read_quad(the.values, Slot(head, clamp(first + load, range.x, range.y) & 31), quad);
        [[unroll]] for (int query = 0; query < own_queries; ++query) {
            const int weights = (first_query + query) * score_stride + first - start;
            [[unroll]] for (int load = 0; load < loads; ++load)
                own[query] = fma(vec4(scores[weights + load]), values[load], own[query]);
        }
    }
    [[unroll]] for (int query = 0; query < own_queries; ++query)
        sums[query] = own[query];
}

void run() {
    const int sharers = the.heads / the.cache_heads;
    const int block = workgroup % the.blocks;
    const int place_in_wave = workgroup / the.blocks % the.wave_size;
    const int cache_head = workgroup / the.blocks / the.wave_size % the.cache_heads;
    const ivec2 own_run =
        ivec2(WordPairs(the.runs).at[workgroup / the.blocks / the.wave_size / the.cache_heads]);
    const int count = min(own_run.y * sharers - block * block_size, block_size);
    if (count <= 0) return;
    if (thread < block_size) {
        const int number = block * block_size + min(thread, count - 1);
        const int row = own_run.x + number / sharers;
        const int head = cache_head * sharers + number % sharers;
        queries[thread] = Query(row * the.heads + head, Rows(the.rows).at[row].index,
                                thread < count ? visible_to(row) : ivec2(0, -1));
        totals[thread] = first_total(head);
    }
    barrier();

    // A cross attention with no source sees nothing, and still takes one segment to write its zeros.
    ivec2 seen = queries[0].visible;
    for (int query = 1; query < count; ++query) seen.y = max(seen.y, queries[query].visible.y);
    seen.y = max(seen.y, seen.x);
    const bool split = the.partials != none;
    ivec2 segments = seen / segment_positions;
    if (split) {
        const int own = first_of_wave(own_run.x) + place_in_wave;
        segments = ivec2(max(segments.x, own), min(segments.y, own));
    }

    Addresses pages = pages_of(the.keys, the.rows, own_run.x);
    const int quads = divide_rounding_up(the.value_size, 4);
    for (int segment = segments.x; segment <= segments.y; ++segment) {
        const int start = segment * segment_positions;
        const ivec2 range = clamp(seen, start, start + segment_positions - 1);
        find_scores(pages, cache_head, start, range);
        const vec2 found = find_weights();
        if (thread % 8 == 0 && thread / 8 < count) {
            if (split) {
                Floats partial = partial_of(queries[thread / 8].line, place_in_wave);
                partial.at[the.value_size] = found.x;
                partial.at[the.value_size + 1] = found.y;
            } else {
                shares[thread / 8] = merge_total(totals[thread / 8], found);
            }
        }
        barrier();

        // Between segments the sums wait in the target, where only the same thread touches them.
        EACH(task, quads * divide_rounding_up(count, own_queries)) {
            const int quad = task % quads;
            const int first_query = task / quads * own_queries;
            vec4 sums[own_queries];
            weigh_values(pages, cache_head, start, range, quad, first_query, sums);
            [[unroll]] for (int own = 0; own < own_queries; ++own) {
                const int query = first_query + own;
                Floats target = split ? partial_of(queries[query].line, place_in_wave)
                                      : line_of(the.target, queries[query].line, the.value_size);
                [[dont_unroll]] for (int part = 0; query < count && part < min(the.value_size - 4 * quad, 4);
                                     ++part) {
                    float sum = sums[own][part];
                    if (!split) {
                        sum =
                            blend(segment == segments.x ? 0 : target.at[4 * quad + part], sum, shares[query]);
                        if (segment == segments.y) sum = finished(sum, totals[query]);
                    }
                    target.at[4 * quad + part] = sum;
                }
            }
        }
    }
}
