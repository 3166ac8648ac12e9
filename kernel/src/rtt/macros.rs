//! The statics and the defmt hooks are defined in the application, so firmware that calls neither
//! macro has no RTT and needs no `defmt.x`.

/// Sets up RTT, with the defmt log on channel 0 and the trace on channel 1.
///
/// ```text
/// emb::rtt::init!();
/// emb::rtt::init!(trace: 16384, log: off, section: ".uncached");
/// ```
///
/// | Option | Default | Meaning |
/// |---|---|---|
/// | `trace: BYTES` | 4096 | The size of the trace ring, from 288 up |
/// | `log: BYTES` or `log: off` | 1024 | The size of the log ring. Unless it is off, this is defmt's global logger, and the link needs `-Tdefmt.x` |
/// | `timestamp: off` | on | Leaves `defmt::timestamp!` to the application. Logs are then placed by their arrival |
/// | `section: "NAME"` | `.uninit.emb.rtt` | The linker section of the control block and the rings. It need not be initialised |
#[doc(hidden)]
#[macro_export]
macro_rules! __rtt_init {
    ($($options:tt)*) => { $crate::__rtt!(init [4096] [1024] [on] [".uninit.emb.rtt"] $($options)*) };
}

/// Adds the trace to a control block that the application has set up, in its first empty up channel.
///
/// ```text
/// let channels = rtt_target::rtt_init! { up: { 0: { size: 256, name: "Terminal" } 1: {} } };
/// emb::rtt::join!().unwrap();
/// ```
///
/// The options are those of [`init!`](crate::rtt::init), but the log is off unless given a size.
/// It then takes a second empty channel.
#[doc(hidden)]
#[macro_export]
macro_rules! __rtt_join {
    ($($options:tt)*) => { $crate::__rtt!(join [4096] [] [on] [] $($options)*) };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __rtt {
    ($how:ident $t:tt $l:tt $c:tt $s:tt trace: $bytes:expr $(, $($rest:tt)*)?) => {
        $crate::__rtt!($how [$bytes] $l $c $s $($($rest)*)?)
    };
    ($how:ident $t:tt $l:tt $c:tt $s:tt log: off $(, $($rest:tt)*)?) => {
        $crate::__rtt!($how $t [] $c $s $($($rest)*)?)
    };
    ($how:ident $t:tt $l:tt $c:tt $s:tt log: $bytes:expr $(, $($rest:tt)*)?) => {
        $crate::__rtt!($how $t [$bytes] $c $s $($($rest)*)?)
    };
    ($how:ident $t:tt $l:tt $c:tt $s:tt timestamp: off $(, $($rest:tt)*)?) => {
        $crate::__rtt!($how $t $l [off] $s $($($rest)*)?)
    };
    ($how:ident $t:tt $l:tt $c:tt $s:tt section: $name:literal $(, $($rest:tt)*)?) => {
        $crate::__rtt!($how $t $l $c [$name] $($($rest)*)?)
    };
    (init [$trace:expr] [$($log:expr)?] $clock:tt [$($section:literal)?]) => {{
        #[unsafe(export_name = "_SEGGER_RTT")]
        $(#[unsafe(link_section = $section)])?
        static RTT: $crate::rtt::Storage<$crate::rtt::Block, { $crate::rtt::trace_words($trace) }, { 0 $(+ $log)? }> =
            $crate::rtt::Storage::new();
        $($crate::__rtt!(logger $log, $clock);)?
        RTT.init()
    }};
    (join [$trace:expr] [$($log:expr)?] $clock:tt [$($section:literal)?]) => {{
        $(#[unsafe(link_section = $section)])?
        static RINGS: $crate::rtt::Storage<(), { $crate::rtt::trace_words($trace) }, { 0 $(+ $log)? }> =
            $crate::rtt::Storage::new();
        $($crate::__rtt!(logger $log, $clock);)?
        RINGS.join()
    }};
    (logger $bytes:expr, [$clock:ident]) => {
        const _: () = {
            use $crate::rtt::defmt;
            ::core::assert!($bytes >= 64, "the log ring needs at least 64 bytes; `log: off` leaves it out");

            // Without the script the link would succeed, and no message could be decoded.
            unsafe extern "C" {
                static __DEFMT_MARKER_END: u8;
            }
            #[used]
            #[unsafe(export_name = "emb_needs_the_linker_flag__add_-Tdefmt.x")]
            static NEEDS_SCRIPT: &u8 = {
                // SAFETY: it is never read.
                unsafe { &__DEFMT_MARKER_END }
            };

            #[defmt::global_logger]
            struct Logger;

            // SAFETY: `acquire` masks interrupts until `release`, and copes with being nested.
            unsafe impl defmt::Logger for Logger {
                fn acquire() {
                    $crate::rtt::log::acquire();
                }
                unsafe fn write(bytes: &[u8]) {
                    $crate::rtt::log::write(bytes);
                }
                unsafe fn flush() {}
                unsafe fn release() {
                    // SAFETY: defmt pairs this with `acquire`.
                    unsafe { $crate::rtt::log::release() };
                }
            }
            $crate::__rtt_timestamp!($clock);
        };
    };
    ($how:ident $t:tt $l:tt $c:tt $s:tt $($unknown:tt)+) => {
        ::core::compile_error!(::core::concat!(
            "expected `trace: BYTES`, `log: BYTES`, `log: off`, `timestamp: off` or `section: \"NAME\"`, found `",
            ::core::stringify!($($unknown)+),
            "`"
        ))
    };
}

#[cfg(feature = "trace")]
#[doc(hidden)]
#[macro_export]
macro_rules! __rtt_timestamp {
    (off) => {};
    (on) => {
        defmt::timestamp!("{=u64}", $crate::time::stamp());
        /// Tells the host that timestamps are the trace's ticks. The section is never loaded.
        #[used]
        #[unsafe(no_mangle)]
        #[unsafe(link_section = ".defmt.end")]
        static __DEFMT_MARKER_EMB_TICKS: u8 = 0;
    };
}

#[cfg(not(feature = "trace"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __rtt_timestamp {
    ($clock:ident) => {};
}
