//! Runs a benchmark on QEMU, and checks its stopwatch and its trace.

use std::io::Cursor;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use emb_board::{Firmware, Machine, Outcome, Qemu, Timing};
use emb_decoder::capture::Reader;
use emb_trace_format::Sync;

const CALIBRATION: &str = "ten_nops";

/// One measurement.
pub struct Row {
    /// As the firmware calls it.
    pub name: String,
    /// Instructions in one run.
    pub mean: f64,
    /// Instructions in the longest run.
    pub worst: u32,
    /// Bytes of trace in one run, syncs and seals included.
    pub bytes: f64,
    /// How many events all the runs together must have raised.
    events: u64,
}

/// The rows of a firmware that has no trace of ours.
pub fn rows(firmware: &Firmware) -> Result<Vec<Row>> {
    parse(&run(firmware)?.output)
}

/// The rows of a traced firmware. It is an error if the trace of any row lacks an event.
pub fn traced_rows(firmware: &Firmware) -> Result<Vec<Row>> {
    let outcome = run(firmware)?;
    let rows = parse(&outcome.output)?;
    for row in rows.iter().filter(|row| row.events > 0) {
        let trace = outcome.file(&format!("{}.trace", row.name))?;
        check_trace(row, trace).with_context(|| format!("the trace of {}", row.name))?;
    }
    Ok(rows)
}

fn run(firmware: &Firmware) -> Result<Outcome> {
    let mut image = firmware.build()?;
    // The M3 executes the same instructions, and has the stopwatch.
    if image.machine == Machine::Microbit {
        image.machine = Machine::Mps2An385;
    }
    let outcome = Qemu::new(&image)
        .timing(Timing::Exact { shift: 6 })
        .run(Duration::from_secs(600))?;
    ensure!(
        outcome.code == 0,
        "the benchmark failed:\n{}",
        outcome.output
    );
    Ok(outcome)
}

fn parse(output: &str) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for line in output.lines().filter_map(|line| line.strip_prefix("row ")) {
        let (name, numbers) = line.split_once(' ').context("a row has no figures")?;
        let numbers: Vec<u32> = numbers
            .split(' ')
            .map(str::parse)
            .collect::<Result<_, _>>()?;
        let [runs, total, worst, bytes, events] = numbers[..].try_into()?;
        rows.push(Row {
            name: name.to_owned(),
            mean: f64::from(total) / f64::from(runs),
            worst,
            bytes: f64::from(bytes) / f64::from(runs),
            events: u64::from(events * runs),
        });
    }
    let nops = rows.extract_if(.., |row| row.name == CALIBRATION).next();
    let nops = nops.map(|row| (row.mean, row.worst));
    ensure!(
        nops == Some((10.0, 10)),
        "the stopwatch is wrong: ten instructions read {nops:?}"
    );
    Ok(rows)
}

fn check_trace(row: &Row, trace: Vec<u8>) -> Result<()> {
    let first = trace.as_chunks().0.first_chunk().context("it is empty")?;
    let first = Sync::decode(&first.map(u32::from_le_bytes))
        .ok()
        .context("it starts with no sync")?;
    let session = Reader::new(&row.name, Cursor::new(trace), None).read_all(&mut ())?;
    let health = session.model().health();
    ensure!(health.damaged_bytes == 0, "it is damaged");
    // With nobody reading, the ring keeps the first events, and the count accounts for the rest.
    let dropped = health.lost + health.before_attach - first.count;
    ensure!(
        dropped == 0 || row.name.ends_with("unattended"),
        "{dropped} events were dropped"
    );
    let found = health.events + dropped;
    ensure!(
        found >= row.events,
        "it has {found} of {} events",
        row.events
    );
    Ok(())
}
