//! What each row must meet, and the best published peer. `docs/performance.md` has their method.

/// A row, the most that it may be, and the best peer's name and figure.
pub type Target = (&'static str, f64, Option<(&'static str, f64)>);

const SYSTEMVIEW: &str = "SystemView 3.32";
const PERCEPIO: &str = "TraceRecorder 4.11";
const FREERTOS: &str = "FreeRTOS 11.1";
const BOTH: &str = "FreeRTOS + SystemView";

/// Every row that has a target.
pub const TARGETS: &[Target] = &[
    ("event_a", 32.0, Some((SYSTEMVIEW, 96.0))),
    ("event_b", 38.0, Some((PERCEPIO, 116.0))),
    ("event_c", 38.0, Some((PERCEPIO, 116.0))),
    ("event_b_unattended", 38.0, Some((PERCEPIO, 116.0))),
    ("notify_pingpong", 197.0, Some((FREERTOS, 395.0))),
    ("sem_pingpong", 274.0, Some((FREERTOS, 548.0))),
    ("isr_to_thread", 71.0, Some((FREERTOS, 143.0))),
    ("isr_to_work", 134.0, Some((FREERTOS, 268.0))),
    ("notify_pingpong_traced", 395.0, Some((BOTH, 1584.0))),
    ("sem_pingpong_traced", 402.0, Some((BOTH, 1609.0))),
    ("isr_to_thread_traced", 198.0, Some((BOTH, 793.0))),
    ("isr_to_work_traced", 234.0, Some((BOTH, 937.0))),
    ("notify_pingpong_bytes", 40.0, Some((BOTH, 81.0))),
    ("isr_to_thread_bytes", 31.0, Some((BOTH, 63.0))),
    ("isr_to_work_bytes", 32.0, Some((BOTH, 42.0))),
    ("tiny_flash", 4096.0, None),
    ("tiny_trace_flash", 4096.0, None),
    ("tiny_trace_ram", 256.0, None),
];
