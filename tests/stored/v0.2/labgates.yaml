# A configuration for the broken demo, as release 0.2 reads it.
version: 1
alignment:
  lockstep: {capture: captures/lockstep.jsonl, backend: sglang, ranks: 4}
  serving: {capture: captures/serving.jsonl, backend: vllm, ranks: 4}
  training: {capture: traces/*.pt.trace.json, backend: steps, ranks: 4, max_straggler_share: 0.6}
atomics:
  circuit: {graph: circuit, neurons: circuit/neurons.parquet, model: circuit/model.yaml, events: circuit/spikes.parquet,
    kernel: 'demo_atomics:deliver_last_only', runs: 20, max_error: 0.001}
  aggregation: {index: aggregation/index.npy, values: aggregation/values.npy, recorded: aggregation/recorded.npy,
    max_error: 0.001}
  relay: {graph: relay/edges.csv, recorded: relay/run.npy}
  two-runs: {graph: two-runs/edges.parquet, events: two-runs/first.parquet, other_events: two-runs/second.parquet,
    other_inputs: two-runs/second-inputs.npy, delay: 2, runs: 5}
audio:
  speech: {manifest: speech/train.parquet, scan: checksums}
  noise: {shards: 'speech/noise-{000..001}.tar', format: webdataset}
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
    confidence: 0.95
    baseline: benchmarks/last-release.json
  kernels:
    files: benchmarks/kernels/branch/run{repeat}.csv
    baseline_files: benchmarks/kernels/main/run{repeat}.csv
    cell_by: [op, size]
    metrics:
      ms: {better: lower}
    regression: detect
reports:
  training: {files: training/*.json, schema: training.schema.json}
tiling:
  squares:
    decoder: demo_tiling:smoothing_decoder
    latent_shape: &id001 [4, 3, 24, 32]
    tiler: demo_tiling:squares_without_halo
  ragged:
    decoder: demo_tiling:smoothing_decoder
    latent_shape: *id001
    tiler: demo_tiling:whole_squares_only
  strips:
    decoder: demo_tiling:smoothing_decoder
    latent_shape: *id001
    loop: demo_tiling:SharedStripsLoop
  bands:
    decoder: demo_tiling:normalised_decoder
    framework: torch
    latent_shape: [1, 4, 32, 40]
    tile_rows: [8]
    mode: close
    halo: 3
  blend: {decoder: 'demo_tiling:centring_decoder', latent: tiling/sunset.npy, mode: blended, min_psnr_db: 20,
    tiler: 'demo_tiling:bands_blended_backwards'}
  chunks:
    decoder: demo_tiling:remembering_decoder
    latent_shape: [4, 12, 6, 8]
    tile_frames: [3]
  threads:
    decoder: demo_tiling:smoothing_decoder
    latent_shape: *id001
    tiler: demo_tiling:squares_from_one_queue
    threads: 2
path_map: {/data/corpus: speech}
profiles:
  pr:
    audio:
      speech: {scan: none, sample_rate: [16000, 48000], expect: {min_clips: 10}, timeout_s: 600}
      noise: {samples_without_audio: skip, decoder: ffmpeg, channels: any}
      clips: {format: table, manifest: clips.csv, columns: {path: file_name}, root: clips}
    atomics:
      aggregation: {reduce: mean, accumulate: float64, require_deterministic: true}
    tiling:
      blend: {max_seam_pct: 8}
    repeats:
      kernels: {max_unseen_pct: 30}
    alignment: null
waivers:
  - result: repeats.complete[decode-grid]
    code: missing_cell
    where: "tp=2 *"
    at_most: 2
    reason: Not run yet
    expires: 2099-03-31
