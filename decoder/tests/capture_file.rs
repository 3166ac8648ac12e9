//! Recording.

use std::io::{self, Write};
use std::time::Duration;

use emb_decoder::capture::{CaptureError, Reader, VERSION, Writer};
use emb_decoder::input::{Attachment, Input, Restatement};
use emb_decoder::listing::{Format, Lines};
use emb_decoder::symbols::{Level, Log, SourceLine};
use emb_trace_format::{Classes, Nanos, State};
use serde_json::json;

use crate::script::*;
use crate::support::{decode, live, record};

fn log(micros: u64, text: &str) -> Input {
    Input::Log(Log {
        ticks: Some(micros),
        level: Some(Level::Info),
        text: text.into(),
        source: Some(SourceLine::new("src/main.rs", 7)),
    })
}

/// Two boots, with every kind of input.
pub fn session() -> Vec<Input> {
    let (mut first, mut second) = (Script::new(), Script::booting(BUILD, 1, Classes::ALL));
    let attachment = Attachment {
        sees_halts: true,
        marks_backlog: true,
    };
    let backlog = first.frame(10).seal().input();
    let snapshot = Restatement {
        build_id: BUILD,
        hz: 1_000_000,
        classes: Classes::ALL,
        count: first.count(),
        time: 140,
        thread: IDLE,
        records: vec![State::Timer {
            item: TX,
            queue: QUEUE,
            due_in: Nanos(1 << 40),
            period: Nanos(0),
        }],
        ..Restatement::default()
    };
    vec![
        Input::Attached(attachment),
        backlog,
        Input::EndOfBacklog,
        Input::Snapshot(snapshot),
        log(250, "first boot"),
        first.frame(11).value(-5).seal().input(),
        Input::HostTime(Duration::from_millis(100)),
        Input::Halted,
        Input::Resumed,
        Input::Reset,
        log(50, "second boot"),
        second.frame(12).seal().input(),
    ]
}

fn note(json: &str) -> Vec<u8> {
    let crc = crc32fast::hash(json.as_bytes());
    [b"\x89EMBT\r\n\x1a", format!("{crc:08x}{json}\n").as_bytes()].concat()
}

#[test]
fn a_recording_decodes_as_the_live_link_did_and_needs_no_elf() {
    let recorded = decode(&record(symbols(), &session())).unwrap();
    assert_eq!(recorded, live(symbols(), &session()));
    assert_eq!(recorded.health.boots, 2);
    assert_eq!(recorded.column("value", "label"), json!(["volts"]));
    assert_eq!(recorded.who[0]["name"], "FRAME_READY");
    assert_eq!(recorded.who[0]["setters"][0]["site"], "src/uart.rs:20");
}

#[test]
fn logs_are_in_time_order_with_the_events() {
    let decoded = decode(&record(symbols(), &session())).unwrap();
    assert_eq!(decoded.column("log", "time_ns"), json!([250_000, 50_000]));
    for boot in decoded.lines.split(|line| line["event"] == "boot").skip(1) {
        assert!(boot.is_sorted_by_key(|line| line["time_ns"].as_u64()));
        assert_eq!(boot.iter().filter(|line| line["event"] == "log").count(), 1);
    }
}

#[test]
fn it_holds_only_the_names_that_it_uses() {
    let capture = record(symbols(), &session());
    let text = String::from_utf8_lossy(&capture);
    assert_eq!(text.matches("uart::FRAMES").count(), 1);
    assert!(!text.contains("NEVER_TRACED") && !text.contains(r#""line":99"#));
}

#[test]
fn it_is_valid_wherever_it_ends() {
    let capture = record(symbols(), &session());
    let whole = decode(&capture).unwrap();
    let first_seal = record(symbols(), &session()[..2]).len();
    let mut events = 0;
    for end in first_seal..=capture.len() {
        let cut = decode(&capture[..end]).unwrap();
        assert_eq!(
            (cut.health.damaged_bytes, cut.health.lost),
            (0, 0),
            "at {end}"
        );
        assert!(cut.health.events >= events);
        events = cut.health.events;
        let starts = cut.named("work_start");
        assert_eq!(starts, whole.named("work_start")[..starts.len()]);
    }
    assert_eq!(events, whole.health.events);
}

#[test]
fn a_full_disk_is_an_error_that_leaves_a_valid_file() {
    let room = record(symbols(), &session()[..6]).len() + 10;
    let mut disk = vec![0; room];
    let mut writer = Writer::new("run.embt", &mut disk[..], symbols()).unwrap();
    let error = session().iter().try_for_each(|input| writer.write(input));
    assert!(
        error
            .unwrap_err()
            .to_string()
            .starts_with("cannot write run.embt")
    );
    assert_eq!(
        decode(&disk).unwrap().column("work_start", "latency_ns"),
        json!([10_000, 11_000])
    );
}

#[test]
fn each_input_is_on_disk_when_write_returns() {
    let directory = tempfile::tempdir().unwrap();
    let (path, inputs) = (directory.path().join("run.embt"), session());
    let mut writer = Writer::create(&path, symbols(), false).unwrap();
    for (index, input) in inputs.iter().enumerate() {
        writer.write(input).unwrap();
        assert_eq!(
            std::fs::read(&path).unwrap(),
            record(symbols(), &inputs[..=index])
        );
    }
}

#[test]
fn a_file_is_replaced_only_on_request() -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(b"precious")?;
    let refused = Writer::create(file.path(), symbols(), false);
    assert!(matches!(refused, Err(CaptureError::Exists { .. })));
    assert_eq!(std::fs::read(file.path())?, b"precious");
    Writer::create(file.path(), symbols(), true).unwrap();
    assert_eq!(std::fs::read(file.path())?, record(symbols(), &[]));
    Ok(())
}

#[test]
fn damage_to_a_note_is_reported_and_gives_no_wrong_name() {
    let stretches: Vec<_> = frames(2).into_iter().map(Input::Trace).collect();
    let capture = record(symbols(), &stretches);
    let start = record(symbols(), &stretches[..1]).len();
    for at in start..capture.len() - frames(2)[1..].concat().len() {
        let mut damaged = capture.clone();
        damaged[at] ^= 1 << (at % 8);
        let decoded = decode(&damaged).unwrap();
        assert_eq!(
            decoded.column("work_start", "item"),
            json!(["#0x276", "#0x276"])
        );
        assert!(decoded.health.damaged_bytes > 0 && decoded.health.lost == 0);
    }
}

#[test]
fn an_unknown_note_is_skipped_and_an_unknown_version_is_named_beside_ours() {
    let capture = record(symbols(), &session());
    let extended = [capture.clone(), note(r#"{"temperature":21}"#)].concat();
    assert_eq!(decode(&extended).unwrap(), decode(&capture).unwrap());

    let future = [
        note(r#"{"capture":{"version":7,"more":1}}"#),
        frames(1).concat(),
    ]
    .concat();
    let message = decode(&future).unwrap_err().to_string();
    assert!(message.contains("version 7") && message.contains(&format!("version {VERSION}")));
}

#[test]
fn a_replay_goes_on_from_any_checkpoint() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&record(symbols(), &session())).unwrap();
    let mut reader = Reader::open(file.path(), None).unwrap();
    let (mut session, mut lines) = (reader.session(), Lines::new(Format::Text));
    let mut checkpoints = Vec::new();
    while reader.step(&mut session, &mut lines, 37).unwrap() {
        checkpoints.push((reader.position(), session.clone(), lines.clone()));
    }
    assert!(checkpoints.len() > 20);
    for (position, mut session, mut replayed) in checkpoints {
        reader.seek(position).unwrap();
        while reader.step(&mut session, &mut replayed, 1000).unwrap() {}
        assert_eq!(replayed.out.as_bytes(), lines.out.as_bytes());
    }
}
