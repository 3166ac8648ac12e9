//! Each export, read back by the real reader of its format.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use emb_decoder::input::Input;
use emb_decoder::symbols::Log;
use serde_json::Value;
use tempfile::TempDir;

use crate::overruns::suspension;
use crate::partitions::crash_and_restart;
use crate::script::{self, Script};
use crate::simulated::{Recording, scenario};
use crate::support::{decode, embtrace, record};

const HOSTILE: &str = "=cmd|'/c calc'!A1,\"<script>alert(1)</script>\u{1b}[2J";

struct Exported {
    path: PathBuf,
    _directory: TempDir,
}

fn export(format: &str, options: &[&str], capture: &[u8]) -> Exported {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("out");
    let arguments = [
        "export",
        "-",
        "--format",
        format,
        "-o",
        path.to_str().unwrap(),
    ];
    let run = embtrace(&[&arguments, options].concat(), capture);
    assert_eq!(run.status, 0, "{}", run.stderr);
    Exported {
        path,
        _directory: directory,
    }
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().expect("tests/install installs it");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// An item, and a log message, whose text would do harm if it were not escaped.
fn hostile() -> Vec<u8> {
    let mut symbols = (*script::symbols()).clone();
    symbols.objects.insert(script::RX.0, HOSTILE.into());
    let log = Log {
        ticks: Some(1),
        level: None,
        text: HOSTILE.into(),
        source: None,
    };
    record(
        Arc::new(symbols),
        &[Input::Log(log), Script::new().frame(10).seal().input()],
    )
}

/// Two boots, of which the second is cut short.
fn rebooted() -> Vec<u8> {
    let first = Script::new().frame(10).frame(20).seal().input();
    let second = Script::booting(script::BUILD, 1, emb_trace_format::Classes::ALL)
        .frame(30)
        .seal()
        .frame(40)
        .input();
    record(script::symbols(), &[first, second])
}

fn babeltrace(capture: &[u8]) -> Vec<String> {
    let ctf = export("ctf", &[], capture);
    let text = output_of(
        Command::new("babeltrace2")
            .args(["--clock-cycles", "--no-delta"])
            .arg(&ctf.path),
    );
    text.lines().map(str::to_owned).collect()
}

#[test]
fn babeltrace_reads_the_same_events_times_and_fields() {
    let contained = [crash_and_restart(), suspension()];
    let scenarios = ["uart", "overload", "crash"].map(scenario);
    for capture in scenarios
        .into_iter()
        .chain(contained.iter().map(Vec::as_slice))
    {
        let (logs, events): (Vec<_>, Vec<_>) = babeltrace(capture)
            .into_iter()
            .partition(|line| line.contains("] log:"));
        let decoded = decode(capture).unwrap().lines;
        let (our_logs, ours): (Vec<_>, Vec<_>) =
            decoded.iter().partition(|line| line["event"] == "log");
        assert_eq!((events.len(), logs.len()), (ours.len(), our_logs.len()));
        for (theirs, ours) in events
            .iter()
            .chain(&logs)
            .zip(ours.into_iter().chain(our_logs))
        {
            let start = format!(
                "[{:020}] {}:",
                ours["time_ns"].as_u64().unwrap(),
                ours["event"].as_str().unwrap()
            );
            assert!(theirs.starts_with(&start), "{theirs}\n{ours}");
            for (key, value) in ours.as_object().unwrap() {
                let shown = match (key.as_str(), value) {
                    ("time_ns" | "event" | "unverified", _) => continue,
                    (_, Value::Null) if key.ends_with("_ns") => "-1".into(),
                    (_, Value::Null) => continue,
                    ("bits" | "mask" | "got" | "address" | "pc", Value::Number(_)) => {
                        format!("0x{:X}", value.as_u64().unwrap())
                    }
                    (_, Value::Bool(flag)) => u8::from(*flag).to_string(),
                    _ => value.to_string(),
                };
                let is_there = |end| theirs.contains(&format!(" {key} = {shown}{end}"));
                assert!(is_there(",") || is_there(" }"), "{key}\n{theirs}\n{ours}");
            }
        }
    }
}

#[test]
fn babeltrace_reads_reboots_cut_ends_and_any_name() {
    let lines = babeltrace(&rebooted());
    assert_eq!(lines.len(), decode(&rebooted()).unwrap().lines.len());
    assert_eq!(
        lines
            .iter()
            .filter(|line| line.contains("verified = 0"))
            .count(),
        10
    );
    let starts: Vec<_> = lines
        .iter()
        .filter(|line| line.contains("] work_start:"))
        .collect();
    // The first boot ends at 282 us, and the second is laid 1 ms after that.
    assert!(
        starts[2].starts_with(&format!("[{:020}]", 282_000 + 1_000_000 + 131_000)),
        "{starts:#?}"
    );
    assert_eq!(
        babeltrace(&hostile())
            .iter()
            .filter(|line| line.contains("alert(1)"))
            .count(),
        6
    );
}

/// A Perfetto trace, checked and resolved as its importer would.
#[derive(Default)]
struct Timeline {
    /// Track, name, beginning and end. An instant ends as it begins.
    slices: Vec<(String, String, u64, u64)>,
    counters: BTreeMap<String, Vec<u64>>,
    /// The names at the two ends of each arrow.
    arrows: BTreeSet<(String, String)>,
}

fn number(value: &Value) -> u64 {
    value.as_str().unwrap().parse().unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn perfetto(options: &[&str], capture: &[u8]) -> Timeline {
    let (file, root) = (
        export("perfetto", options, capture),
        emb_board::repository(),
    );
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", root.join("target/python"));
    let json = output_of(
        python
            .arg(root.join("decoder/tests/read_perfetto.py"))
            .arg(&file.path),
    );
    let trace: Value = serde_json::from_str(&json).unwrap();

    let mut timeline = Timeline::default();
    let (mut tracks, mut names, mut texts) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
    let (mut open, mut leaving) = (BTreeMap::<u64, Vec<(String, u64)>>::new(), BTreeMap::new());
    for packet in list(&trace["packet"]) {
        let (track, event, interned) = (
            &packet["track_descriptor"],
            &packet["track_event"],
            &packet["interned_data"],
        );
        if let Some(name) = track["name"].as_str() {
            let parent = track
                .get("parent_uuid")
                .map(|parent| format!("{}/", tracks[&number(parent)]));
            assert_eq!(
                tracks.insert(number(&track["uuid"]), parent.unwrap_or_default() + name),
                None
            );
        }
        names.extend(
            list(&interned["event_names"])
                .iter()
                .map(|it| (number(&it["iid"]), it["name"].clone())),
        );
        texts.extend(
            list(&interned["debug_annotation_string_values"])
                .iter()
                .map(|it| number(&it["iid"])),
        );
        let Some(kind) = event["type"].as_str() else {
            continue;
        };
        let (uuid, time) = (number(&event["track_uuid"]), number(&packet["timestamp"]));
        let name = event
            .get("name_iid")
            .map_or(&event["name"], |iid| &names[&number(iid)]);
        let (track, name) = (
            tracks[&uuid].clone(),
            name.as_str().unwrap_or_default().to_owned(),
        );
        let mut annotations = list(&event["debug_annotations"])
            .iter()
            .filter_map(|it| it.get("string_value_iid"));
        assert!(annotations.all(|iid| texts.contains(&number(iid))));
        leaving.extend(
            list(&event["flow_ids"])
                .iter()
                .map(|id| (number(id), name.clone())),
        );
        for id in list(&event["terminating_flow_ids"]) {
            timeline
                .arrows
                .insert((leaving.remove(&number(id)).unwrap(), name.clone()));
        }
        match kind {
            "TYPE_SLICE_BEGIN" => open.entry(uuid).or_default().push((name, time)),
            "TYPE_SLICE_END" => {
                let (name, begin) = open.get_mut(&uuid).unwrap().pop().unwrap();
                assert!(begin <= time);
                timeline.slices.push((track, name, begin, time));
            }
            "TYPE_INSTANT" => timeline.slices.push((track, name, time, time)),
            _ => timeline
                .counters
                .entry(track)
                .or_default()
                .push(number(&event["counter_value"])),
        }
    }
    assert!(open.values().all(Vec::is_empty), "{open:?}");
    timeline
}

#[test]
fn perfetto_has_the_same_handlers_with_counters_and_arrows() {
    let capture = Recording::of_scenario("uart", 600).capture();
    let (timeline, decoded) = (perfetto(&[], &capture), decode(&capture).unwrap());
    let ends = decoded.named("work_end");
    assert!(ends.len() > 100);
    for end in ends {
        let (time, duration) = (
            end["time_ns"].as_u64().unwrap(),
            end["duration_ns"].as_u64().unwrap(),
        );
        let track = format!("Work queues/{}", end["queue"].as_str().unwrap());
        let slice = (
            track,
            end["item"].as_str().unwrap().to_owned(),
            time - duration,
            time,
        );
        assert!(timeline.slices.contains(&slice), "{slice:?}");
    }
    let lengths = |track: &str, name: &str| -> BTreeSet<u64> {
        let slices = timeline
            .slices
            .iter()
            .filter(|it| it.0 == track && it.1 == name);
        let whole = slices.filter(|it| it.3 < 600_000_000);
        whole.map(|it| it.3 - it.2).collect()
    };
    assert_eq!(lengths("Interrupts/UART0", "UART0"), [4_000].into());
    assert_eq!(
        lengths("Spans and values/handle_frame in uart::APP", "handle_frame").first(),
        Some(&120_000)
    );
    assert_eq!(lengths("Log", "listening on UART0"), [0].into());
    let running = timeline
        .slices
        .iter()
        .filter(|it| it.0.starts_with("Threads/"));
    assert_eq!(running.map(|it| it.3 - it.2).sum::<u64>(), 600_000_000);
    let longest = timeline.counters["Work queues/uart::STORAGE_QUEUE length"]
        .iter()
        .max();
    assert_eq!(decoded.stats["queues"][0]["max_length"], *longest.unwrap());
    for (from, to) in [
        ("work_submit uart::DRIVER.rx_work", "uart::DRIVER.rx_work"),
        ("bind_signal uart::DRIVER.frames", "uart::APP"),
        ("work_submit uart::STORE", "uart::STORE"),
    ] {
        assert!(
            timeline.arrows.contains(&(from.into(), to.into())),
            "{:#?}",
            timeline.arrows
        );
    }
}

#[test]
fn perfetto_and_the_page_show_stops_and_suspensions() {
    let has = |timeline: &Timeline, track: &str, name: &str, from: u64, until: u64| {
        let slice = (track.into(), name.into(), from * 1000, until * 1000);
        assert!(timeline.slices.contains(&slice), "{:#?}", timeline.slices);
    };
    let crash = perfetto(&[], &crash_and_restart());
    has(
        &crash,
        "Partitions and budgets/SENSOR",
        "stopped",
        130,
        1130,
    );
    has(
        &crash,
        "Partitions and budgets/SENSOR",
        "denial SENSOR",
        100,
        100,
    );
    has(&crash, "Work queues/WORKER", "uart::DRIVER.rx", 100, 130);
    let overrun = perfetto(&[], &suspension());
    has(
        &overrun,
        "Partitions and budgets/overruns::SUSPENDED budget",
        "suspended",
        2000,
        10_000,
    );

    let page = fs::read_to_string(&export("html", &[], &crash_and_restart()).path).unwrap();
    for text in [
        "<h2>Partitions</h2>",
        "<td>SENSOR<td>running",
        "<td>missing_right<td>control::GAINS",
    ] {
        assert!(page.contains(text), "{text}");
    }
}

#[test]
fn perfetto_marks_gaps_and_draws_nothing_across_them() {
    let timeline = perfetto(&[], scenario("overload"));
    let (gaps, rest): (Vec<_>, Vec<_>) = timeline
        .slices
        .iter()
        .partition(|it| it.1.starts_with("gap: "));
    assert_eq!(
        gaps.len() as u64,
        decode(scenario("overload")).unwrap().health.gaps
    );
    for gap in gaps {
        assert!(
            rest.iter()
                .all(|it| it.0 == "Log" || it.3 <= gap.2 || it.2 >= gap.3),
            "{gap:?}"
        );
    }
    for capture in [
        &*rebooted(),
        &hostile(),
        scenario("crash"),
        scenario("blocked-queue"),
    ] {
        assert!(perfetto(&[], capture).slices.len() > 10);
    }
    let part = perfetto(&["--from", "100ms", "--to", "200ms"], scenario("uart")).slices;
    assert!(
        part.len() > 50
            && part
                .iter()
                .all(|it| it.2 >= 100_000_000 && it.3 <= 200_000_000)
    );
}

fn csv(capture: &[u8]) -> Vec<Value> {
    const READ: &str = "import csv, json, sys
json.dump(list(csv.DictReader(open(sys.argv[1], newline='', encoding='utf-8'), strict=True)), sys.stdout)";
    let file = export("csv", &[], capture);
    serde_json::from_str(&output_of(
        Command::new("python3").args(["-c", READ]).arg(&file.path),
    ))
    .unwrap()
}

#[test]
fn csv_has_every_field_of_every_event() {
    let (rows, lines) = (
        csv(scenario("uart")),
        decode(scenario("uart")).unwrap().lines,
    );
    assert_eq!(rows.len(), lines.len());
    for (row, line) in rows.iter().zip(&lines) {
        assert_eq!(row.as_object().unwrap().len(), 14);
        for (key, value) in line
            .as_object()
            .unwrap()
            .iter()
            .filter(|field| !field.1.is_null())
        {
            let text = value.as_str().map_or(value.to_string(), str::to_owned);
            let column = match key.as_str() {
                "timer" => "item",
                "target" => "thread",
                "exception" => "object",
                "mask" => "bits",
                key => key,
            };
            let in_details = || {
                row["details"]
                    .as_str()
                    .unwrap()
                    .contains(&format!("{key}={text}"))
            };
            assert!(
                row.get(column)
                    .map_or_else(in_details, |cell| *cell == text),
                "{key}\n{row}\n{line}"
            );
        }
    }
}

#[test]
fn names_stay_text_in_a_spreadsheet_and_a_browser() {
    let start = csv(&hostile())
        .into_iter()
        .find(|row| row["event"] == "work_start");
    assert_eq!(
        start.unwrap()["item"],
        format!("'{}", HOSTILE.replace('\u{1b}', "\\u{1b}"))
    );
    let page = fs::read_to_string(&export("html", &[], &hostile()).path).unwrap();
    assert!(
        page.contains("&#60;script&#62;alert(1)")
            && !page.contains("<script")
            && !page.contains('\u{1b}')
    );
}

#[test]
fn the_report_has_charts_worst_cases_and_findings_and_loads_nothing() {
    let page = fs::read_to_string(&export("html", &[], scenario("slow-handler")).path).unwrap();
    for text in [
        "slow-handler: slow_handler::ERASE_PAGE",
        "Starts by latency",
        "<title>2 pending</title>",
        "Worst starts",
        "handler slow_handler::ERASE_PAGE",
        "Simulated",
    ] {
        assert!(page.contains(text), "{text}");
    }
    assert!(
        ["src=", "href=", "url(", "@import", "NaN"]
            .iter()
            .all(|text| !page.contains(text))
    );
    let lossy = fs::read_to_string(&export("html", &[], scenario("overload")).path).unwrap();
    assert!(lossy.contains("<title>events lost</title>"));
}

#[test]
fn raw_is_the_channel_byte_for_byte() {
    let recording = Recording::of_scenario("uart", 300);
    assert!(fs::read(&export("raw", &[], &recording.capture()).path).unwrap() == recording.raw());
}

#[test]
fn no_file_is_lost_or_left_half_written() {
    let directory = tempfile::tempdir().unwrap();
    let [capture, old] = ["trace.embt", "old.csv"]
        .map(|name| directory.path().join(name).to_str().unwrap().to_owned());
    fs::write(&capture, hostile()).unwrap();
    fs::write(&old, "precious").unwrap();
    let run = |input: &str, output: &str, force: &[&str]| {
        embtrace(
            &[&["export", input, "--format", "csv", "-o", output], force].concat(),
            b"no trace\n",
        )
    };
    run(&capture, &old, &[]).assert_refused("already exists");
    run(&capture, &capture, &["--force"]).assert_refused("is an input");
    run(&capture, directory.path().to_str().unwrap(), &[]).assert_refused("is a directory");
    assert_eq!(run("-", &old, &["--force"]).status, 2);
    assert_eq!(fs::read_to_string(&old).unwrap(), "precious");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 2);
    assert_eq!(run(&capture, &old, &["--force"]).status, 0);
    assert_eq!(
        fs::read_to_string(&old).unwrap(),
        run(&capture, "-", &[]).stdout
    );
}
