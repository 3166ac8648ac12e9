//! The same small event, a thread, a mask and a flag, in the formats of other decoders.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use emb_decoder::export::{Ctf, Export};
use serde_json::json;

const METADATA: &str = r#"/* CTF 1.8 */
typealias integer { size = 8; align = 8; signed = false; } := u8;
typealias integer { size = 32; align = 8; signed = false; } := u32;
trace { major = 1; minor = 8; byte_order = le; };
clock { name = counter; freq = 25000000; };
typealias integer { size = 32; align = 8; signed = false; map = clock.counter.value; } := stamp;
stream { event.header := struct { stamp timestamp; u8 id; }; };
event { name = "notify_set"; id = 0; fields := struct { u8 target; u32 bits; u8 woke; }; };
"#;
const BITS: u32 = 0x10;

/// The time, thread and flag of each event.
fn events(count: u64) -> impl Iterator<Item = (u32, u8, bool)> {
    (0..count as u32).map(|index| (index.wrapping_mul(700), index as u8 % 8, index % 2 == 0))
}

/// Writes a trace of 11-byte events, and returns its directory.
pub fn write_ctf(directory: &Path, count: u64) -> Result<PathBuf> {
    let trace = directory.join("peer.ctf");
    fs::create_dir_all(&trace)?;
    fs::write(trace.join("metadata"), METADATA)?;
    let mut stream = BufWriter::new(File::create(trace.join("stream"))?);
    for (time, thread, woke) in events(count) {
        stream.write_all(&time.to_le_bytes())?;
        stream.write_all(&[0, thread])?;
        stream.write_all(&BITS.to_le_bytes())?;
        stream.write_all(&[woke.into()])?;
    }
    stream.flush()?;
    Ok(trace)
}

/// A directory in which our CTF export is thrown away, like every other output here.
pub fn discarding_ctf_directory(scratch: &Path) -> Result<PathBuf> {
    let directory = scratch.join("discarded");
    fs::create_dir(&directory)?;
    for file in Ctf::FILES {
        std::os::unix::fs::symlink("/dev/null", directory.join(file))?;
    }
    Ok(directory)
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Defmt {
    Decode,
    Format,
}

/// Decodes frames from memory in the raw encoding, which is defmt's fastest.
pub fn run_defmt(mode: Defmt, count: u64) -> Result<()> {
    let entry = |tag, format| json!({"string": {"tag": tag, "string": format}, "raw_symbol": ""});
    let table: defmt_decoder::Table = serde_json::from_value(json!({
        "timestamp": entry("Timestamp", "{=u32}"),
        "entries": {"1": entry("Info", "notify_set {=u8} {=u32} {=bool}")},
        "bitflags": {},
        "encoding": "Raw",
    }))?;
    let mut output = BufWriter::new(std::io::stdout().lock());
    for (time, thread, woke) in events(count) {
        let mut bytes = [1, 0, 0, 0, 0, 0, thread, BITS as u8, 0, 0, 0, woke.into()];
        bytes[2..6].copy_from_slice(&time.to_le_bytes());
        let (frame, _) = std::hint::black_box(table.decode(&bytes)?);
        if let Defmt::Format = mode {
            writeln!(output, "{}", frame.display(false))?;
        }
    }
    Ok(output.flush()?)
}
