// What `mod.rs` sends. A text that may quote data is empty unless the viewer is trusted.

interface Overview {
  trusted: boolean;
  takes_token: boolean;
  step_seconds: number;
  refused_reload: string | null;
  pipelines: Pipeline[];
}

interface Pipeline {
  name: string;
  source: string | null;
  failure: string | null;
  state_answers: boolean;
  outage: string | null;
  sees_lock: boolean;
  paused: boolean;
  throttle_level: number;
  max_rows_per_second: number | null;
  max_bytes_per_second: number | null;
  processes: { role: string; tables: number; backing_off: string | null }[];
  retained_wal_bytes: number | null;
  max_retained_wal_bytes: number;
  groups: { group: string; consistent: boolean; lag_seconds: number | null; parked_rows: number }[];
  history: Series;
  tables: Table[];
}

interface Table {
  table: string;
  phase: string;
  capture: string[];
  group: string | null;
  backfill: { copied: number; expected: number } | null;
  seconds_left: number | null;
  lag_seconds: number | null;
  deletes_age_seconds: number | null;
  unstamped_age_seconds: number | null;
  open_transaction_seconds: number | null;
  rate: number | null;
  written: number;
  deleted: number;
  parked: number;
  last_commit: string | null;
  last_comparison: string | null;
  last_error: string | null;
  last_error_at: string | null;
  last_error_over: boolean;
  last_error_over_at: string | null;
  waiting_for: string | null;
  waiting_since: string | null;
}

interface Series {
  rate: (number | null)[];
  lag: (number | null)[];
}

interface Detail {
  history: Series;
  parked: { key: string; column: string | null; reason: string; waits: boolean; first_seen: string }[] | null;
}

// What the page makes of it.

type Tone = "good" | "busy" | "plain" | "warn" | "bad";

interface Problem {
  tone: Tone;
  /** In a few words, for the headline. */
  what: string;
  why?: string;
  /** Commands in it stand between backticks. */
  fix?: string;
}

interface Row extends Table {
  pipeline: string;
  /** With the pipeline's name, if there are several. */
  label: string;
  id: string;
}

interface Column {
  title: string;
  /** What it is sorted by. Names go up at first, and numbers down. */
  value: (row: Row) => string | number;
  cell: (row: Row) => HTMLElement;
  hint?: string;
}
