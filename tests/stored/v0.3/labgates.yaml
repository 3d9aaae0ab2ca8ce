# A configuration for the broken demo, as release 0.3 reads it.
version: 1
alignment:
  lockstep: {capture: captures/lockstep.jsonl, backend: sglang, ranks: 4}
  serving: {capture: captures/serving.jsonl, ranks: 4}
  training: {capture: traces/*.pt.trace.json, ranks: 4}
  dumps: {capture: dumps/nccl_trace_rank_*, ranks: 4}
atomics:
  training: {function: 'demo_atomics:train_unpadded'}
  circuit: {graph: circuit, neurons: circuit/neurons.parquet, model: circuit/model.yaml, events: circuit/spikes.parquet,
    kernel: 'demo_atomics:deliver_last_only', runs: 20, max_error: 0.001}
  aggregation: {index: aggregation/index.npy, values: aggregation/values.npy, recorded: aggregation/recorded.npy,
    max_error: 0.001}
  relay: {graph: relay/edges.csv, recorded: relay/run.npy}
  two-runs: {graph: two-runs/edges.parquet, events: two-runs/first.parquet, other_events: two-runs/second.parquet,
    inputs: two-runs/first-inputs.npy, other_inputs: two-runs/second-inputs.npy, potentials: two-runs/potentials.npy,
    threshold: 3.3000001907348633, delay: 2, runs: 5}
audio:
  speech: {manifest: speech/train.parquet, scan: checksums}
  noise: {shards: 'speech/noise-{000..001}.tar', format: webdataset}
  held-out:
    manifest: held-out/manifest.json
    format: nemo
    scan: none
    disjoint_from: [noise]
repeats:
  decode-grid:
    files: benchmarks/decode/tp{tp}-b{batch}-r{repeat}.json
    grid:
      tp: [2, 4]
      batch: [2, 4, 8]
    metrics: [rank_summary.slowest_rank_execute_mean_ms]
    components: rank_summary.component_rank_mean_ms
  serving:
    files: benchmarks/serving/c{concurrency}-run{repeat}.json
    metrics:
      output_throughput: {better: higher}
      mean_tpot_ms: {better: lower}
    same: [model_id, num_prompts]
    expect: {failed: 0}
    min_repeats: 5
    confidence: 0.95
    baseline: benchmarks/last-release.json
  kernels:
    files: benchmarks/kernels/branch/run{repeat}.csv
    baseline_files: benchmarks/kernels/main/run{repeat}.csv
    cell_by: [op, size]
    metrics:
      ms: {better: lower}
    min_repeats: 5
  tokenizer: {command: 'awk ''BEGIN { print "ms"; print 20 + 1.5 * sin(2 * {repeat}) }'' > {output}',
    baseline_command: 'awk ''BEGIN { print "ms"; print 20 + 1.5 * sin(5 * {repeat}) }'' > {output}'}
reports:
  training: {files: training/*.json, schema: training.schema.json}
tiling:
  blend: {decoder: 'demo_tiling:centring_decoder', latent: tiling/sunset.npy, mode: blended, tiler: 'demo_tiling:bands_without_a_ramp'}
  small:
    decoder: demo_tiling:smoothing_decoder
    latent_shape: &id001 [4, 2, 16, 24]
    tiler: demo_tiling:squares_and_a_rest
  threads:
    decoder: demo_tiling:smoothing_decoder
    latent_shape: *id001
    tiler: demo_tiling:squares_from_one_queue
    threads: 2
profiles:
  pr:
    audio:
      speech: {scan: none, expect: {max_silent_pct: 60}}
      noise: {max_chars_per_s: 40}
      held-out: {disjoint_speakers: true}
    atomics:
      training: {accept_rounding: true}
      aggregation: {ignore_index: -1}
    tiling:
      blend: {max_memory_mb: 500}
    repeats:
      kernels: {may_differ: [cpu]}
      tokenizer: {max_repeats: 20, budget_s: 60, warmup: 2}
    alignment: null
waivers:
  - result: repeats.complete[decode-grid]
    code: missing_cell
    reason: Not run yet
    expires: 2099-03-31
