//! The examples that end each `--help`. The manual's tests run them.

pub const ALL: &str = "Examples:
  # Make a capture with no board
  embtop --demo slow-handler --headless --duration 3s --record slow.embt
  # What is wrong, and what held up the latest starts?
  embtrace lint slow.embt
  embtrace why slow.embt
  # Raw bytes from another RTT tool take their names from the ELF
  embtrace stats trace.bin --elf firmware.elf

Exit status:
  0 done; 1 a breach, or a finding with --deny; 2 bad usage or input; 3 check cannot tell";

pub const DECODE: &str = "Examples:
  # One item's events in a span of time
  embtrace decode run.embt --item rx_work --from 1s --to 1.1s
  # Every start, for a script
  embtrace decode run.embt --event work_start --json";

pub const STATS: &str = "Examples:
  embtrace stats run.embt
  # Raw bytes from another RTT tool, for a script
  embtrace stats trace.bin --elf firmware.elf --json";

pub const WHO: &str = "Examples:
  # Who sets this bit, and from which line?
  embtrace who run.embt --bit FRAME_READY
  # What was pending, and what did the thread wait for?
  embtrace who run.embt --thread APP --at 1.5s";

pub const WHY: &str = "Examples:
  # The worst start of one item
  embtrace why run.embt --item FLUSH -n 1
  # What kept a thread from running after its wake?
  embtrace why run.embt --thread APP";

pub const LINT: &str = "Examples:
  embtrace lint run.embt
  # Fail a build on anything but a known finding
  embtrace lint run.embt --deny --allow slow-handler=ERASE_PAGE";

pub const CHECK: &str = "Examples:
  # Limits for every queue, and for one item
  embtrace check run.embt --max-latency 2ms --max-duration rx_work=150us
  embtrace check run.embt --budgets budgets.toml

Exit status:
  0 every budget holds; 1 one is breached; 2 bad usage or input; 3 the capture cannot tell";

pub const DIFF: &str = "Examples:
  embtrace diff before.embt after.embt
  # Fail a build if a figure has grown by over 15%
  embtrace diff before.embt after.embt --threshold 15% --deny";

pub const EXPORT: &str = "Examples:
  # One second, for https://ui.perfetto.dev
  embtrace export run.embt --format perfetto --from 1s --to 2s -o run.pftrace
  # A report to attach to a bug
  embtrace export run.embt --format html -o run.html";
