//! Tells what an input is, when it is not a trace that can be read.

use emb_trace_format::stretch::{MAGIC, VERSION};

use crate::capture::VERSION as CAPTURE_VERSION;

/// Why some bytes cannot be decoded. Each message continues a sentence that begins with the input's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// There are no bytes.
    #[error("is empty; check that the firmware traces, and record again")]
    Empty,
    /// It is a file of another, known kind.
    #[error("is {what}, not a trace; {advice}")]
    Foreign {
        /// The kind.
        what: &'static str,
        /// What to do.
        advice: &'static str,
    },
    /// It was a trace before something re-encoded it.
    #[error(
        "is a trace that was converted as text ({0}), which destroys it; save and copy it in binary mode, or use `embtop --record`"
    )]
    Converted(&'static str),
    /// Its sync records are of this other version.
    #[error(
        "has trace format version {0}, and this release reads version {VERSION}; use the tools of the firmware's emb release"
    )]
    Version(u8),
    /// It is a capture file of this other version.
    #[error(
        "has capture format version {0}, and this release reads version {CAPTURE_VERSION}; use the embtrace of the release that recorded it"
    )]
    CaptureVersion(u32),
    /// It has sync records, but no checksum holds.
    #[error(
        "is a trace, but none of its checksums hold; check the link's baud rate and that nothing else reads the channel"
    )]
    AllDamaged,
    /// Nothing in it looks like a trace.
    #[error(
        "holds no emb trace; check that it is the RTT channel named emb-trace (channel 0 has the logs), and longer than 4 KiB if it was cut"
    )]
    NoTrace,
    /// It names more objects than a model holds.
    #[error(
        "names more than 65,535 threads, items or objects; split it where the firmware changes"
    )]
    TooManyObjects,
}

const UNPACK: &str = "unpack it first";
const SIGNATURES: [(&[u8], &str, &str); 6] = [
    (
        b"\x7fELF",
        "an ELF file",
        "pass the capture here, and the ELF with --elf",
    ),
    (b"\x1f\x8b", "a gzip archive", UNPACK),
    (b"PK\x03\x04", "a zip archive", UNPACK),
    (b"\x28\xb5\x2f\xfd", "a zstd archive", UNPACK),
    (b"\xfd7zXZ", "an xz archive", UNPACK),
    (
        b"\xc1\x1f\xfc\xc1",
        "a CTF stream",
        "pass the capture that it was exported from",
    ),
];

/// What the start of a sync becomes under each usual conversion.
const CONVERSIONS: [(&[u8], &str); 9] = [
    (b"\r\ne\x01", "line endings were changed"),
    (b"\xbf\re\x01", "line endings were changed"),
    (b"\xef\xbf\xbd\ne\x01", "it was read as UTF-8"),
    (b"\xc2\xbf\ne\x01", "it was re-encoded as UTF-8"),
    (b"\xe2\x94\x90\ne\x01", "it was re-encoded as UTF-8"),
    (b"?\ne\x01", "it was reduced to ASCII"),
    (b"\n\0e\0\x01\0", "it is UTF-16, as PowerShell's > writes"),
    (b"bf 0a 65 01", "it is a hex dump"),
    (b"bf0a 6501", "it is a hex dump"),
];

impl Refusal {
    /// The likeliest story of an input that begins with `sample` and has no verified stretch.
    pub(super) fn diagnose(sample: &[u8]) -> Self {
        if sample.is_empty() {
            return Self::Empty;
        }
        if let Some(&(_, what, advice)) = SIGNATURES.iter().find(|s| sample.starts_with(s.0)) {
            return Self::Foreign { what, advice };
        }
        let holds = |part: &[u8]| {
            (sample.windows(part.len())).any(|window| window.eq_ignore_ascii_case(part))
        };
        if let Some((_, how)) = CONVERSIONS.iter().find(|(part, _)| holds(part)) {
            return Self::Converted(how);
        }
        let versions = || {
            (sample.windows(MAGIC.len() + 1))
                .filter(|word| word.starts_with(&MAGIC))
                .map(|word| word[MAGIC.len()])
        };
        if versions().any(|version| version == VERSION) {
            Self::AllDamaged
        } else if let Some(version) = versions().next() {
            Self::Version(version)
        } else if holds(b"\ne\x01") {
            Self::Converted("bytes outside ASCII were dropped")
        } else if (sample.iter())
            .all(|byte| !byte.is_ascii_control() || b"\t\n\r\x1b".contains(byte))
        {
            Self::Foreign {
                what: "text",
                advice: "pass a file from `embtop --record`, or the bytes of the RTT channel named emb-trace",
            }
        } else {
            Self::NoTrace
        }
    }
}
