//! What happens to bytes on their way from the ring to the decoder.

use std::io::Read;

use emb_decoder::capture::Reader;
use emb_decoder::input::{Attachment, Input};
use emb_trace_format::stretch::{MAGIC, VERSION};
use emb_trace_format::{Classes, Event, SetOutcome, State, SubmitResult, Ticks};
use serde_json::{Value, json};

use crate::script::*;
use crate::support::{Decoded, decode, live, read, record};

const BOOT_EVENTS: u64 = 7;
const FRAME_EVENTS: u64 = 10;

/// The time and name of each event that is not a notice.
fn events(decoded: &Decoded, unverified: bool) -> Vec<(&Value, &Value)> {
    let notices = ["boot", "before_attach", "lost", "damage"];
    (decoded.lines.iter())
        .filter(|line| !notices.iter().any(|notice| line["event"] == *notice))
        .filter(|line| (line["unverified"] == true) == unverified)
        .map(|line| (&line["time_ns"], &line["event"]))
        .collect()
}

#[test]
fn a_servers_banner_is_skipped() {
    let trace = frames(3).concat();
    let banner = b"SEGGER J-Link V7.94 - Real time terminal output\r\nProcess: JLinkExe\r\n";
    let decoded = decode(&[banner, &trace[..]].concat()).unwrap();
    assert_eq!(decoded, decode(&trace).unwrap());
    assert_eq!(decoded.health.events, BOOT_EVENTS + 3 * FRAME_EVENTS);
}

#[test]
fn chunks_of_any_size_give_the_same_result() {
    struct Trickle(std::io::Cursor<Vec<u8>>, usize);
    impl Read for Trickle {
        fn read(&mut self, bytes: &mut [u8]) -> std::io::Result<usize> {
            let length = bytes.len().min(self.1);
            self.0.read(&mut bytes[..length])
        }
    }

    let mut trace = frames(6).concat();
    trace[300] ^= 4;
    trace.truncate(trace.len() - 13);
    let inputs: Vec<_> = trace.chunks(50).map(|c| Input::Trace(c.into())).collect();
    for bytes in [record(symbols(), &inputs), trace] {
        let whole = decode(&bytes).unwrap();
        assert!(whole.health.damaged_bytes > 0 && whole.health.unverified > 0);
        for size in (1..50).chain([333]) {
            let pipe = Trickle(std::io::Cursor::new(bytes.clone()), size);
            let trickled = read(Reader::new("pipe", pipe, None)).unwrap();
            assert_eq!(trickled, whole, "chunks of {size}");
        }
    }
}

#[test]
fn a_capture_that_starts_at_any_byte_decodes_from_the_next_sync() {
    let stretches = frames(4);
    let (trace, first) = (stretches.concat(), stretches[0].len());
    let whole = decode(&trace).unwrap();
    for start in 1..=first + stretches[1].len() {
        let missed = BOOT_EVENTS + FRAME_EVENTS * u64::from(start > first);
        let decoded = decode(&trace[start..]).unwrap();
        assert_eq!(
            events(&decoded, false),
            events(&whole, false)[missed as usize..]
        );
        let health = decoded.health;
        assert_eq!(
            (health.before_attach, health.lost, health.damaged_bytes),
            (missed, 0, 0)
        );
    }
}

#[test]
fn a_capture_that_ends_at_any_byte_lists_its_tail_as_unverified() {
    let stretches = frames(2);
    let trace = stretches.concat();
    let whole = decode(&trace).unwrap();
    let sealed = (BOOT_EVENTS + FRAME_EVENTS) as usize;
    let mut listed = 0;
    for end in trace.len() - stretches[2].len()..trace.len() {
        let decoded = decode(&trace[..end]).unwrap();
        assert_eq!(events(&decoded, false), events(&whole, false)[..sealed]);
        let tail = events(&decoded, true);
        assert_eq!(tail, events(&whole, false)[sealed..][..tail.len()]);
        assert!((listed..=listed + 1).contains(&tail.len()));
        listed = tail.len();
        assert_eq!(decoded.stats["queues"][0]["starts"], 1);
        assert_eq!((decoded.health.lost, decoded.health.damaged_bytes), (0, 0));
    }
    assert_eq!(listed as u64, FRAME_EVENTS);
}

#[test]
fn a_flipped_dropped_or_repeated_byte_costs_its_stretch_and_invents_nothing() {
    let stretches = frames(3);
    let trace = stretches.concat();
    let start = stretches[0].len() + stretches[1].len();
    for at in start + 1..start + stretches[2].len() - 1 {
        let mut flipped = trace.clone();
        flipped[at] ^= 1 << (at % 8);
        let dropped = [&trace[..at], &trace[at + 1..]].concat();
        let repeated = [&trace[..=at], &trace[at..]].concat();
        for damaged in [flipped, dropped, repeated] {
            let decoded = decode(&damaged).unwrap();
            assert_eq!(
                decoded.column("work_start", "latency_ns"),
                json!([10_000, 12_000])
            );
            assert_eq!(decoded.column("lost", "count"), json!([FRAME_EVENTS]));
            let bytes = stretches[2].len() + damaged.len() - trace.len();
            assert_eq!(decoded.column("damage", "bytes"), json!([bytes]));
            assert_eq!(decoded.health.events, BOOT_EVENTS + 2 * FRAME_EVENTS);
        }
    }
}

#[test]
fn a_repeated_stretch_is_counted_once_and_is_no_reset() {
    let stretches = frames(3);
    for order in [[0, 1, 1, 2, 3], [0, 1, 2, 1, 3], [0, 1, 2, 0, 3]] {
        let health = decode(&order.map(|index| &stretches[index][..]).concat())
            .unwrap()
            .health;
        assert_eq!(
            (health.events, health.boots),
            (BOOT_EVENTS + 3 * FRAME_EVENTS, 1)
        );
        assert!(health.damaged_bytes > 0 && health.lost == 0);
    }
}

#[test]
fn a_stretch_that_comes_again_after_it_was_damaged_is_no_reset() {
    let stretches = frames(4);
    for (order, frames) in [(&[0, 1, 3, 2, 4][..], 3), (&[3, 2, 4], 2)] {
        let parts: Vec<_> = order.iter().map(|&index| &stretches[index][..]).collect();
        let decoded = decode(&parts.concat()).unwrap();
        assert_eq!(
            (decoded.health.boots, decoded.named("work_start").len()),
            (1, frames)
        );
        assert_eq!(decoded.health.damaged_bytes, stretches[2].len() as u64);
    }
}

#[test]
fn what_is_no_trace_is_refused_with_its_likely_cause() {
    let trace = frames(30).concat();
    let capture = record(symbols(), &[Input::Trace(trace.clone())]);
    let refusal = |bytes: &[u8]| decode(bytes).unwrap_err().to_string();
    for bytes in [&trace, &capture] {
        let each =
            |convert: &dyn Fn(u8) -> Vec<u8>| bytes.iter().flat_map(|&b| convert(b)).collect();
        let conversions: [(Vec<u8>, &str); 6] = [
            (
                each(&|b| if b == b'\n' { b"\r\n".into() } else { vec![b] }),
                "line endings",
            ),
            (String::from_utf8_lossy(bytes).as_bytes().into(), "UTF-8"),
            (each(&|b| char::from(b).to_string().into()), "UTF-8"),
            (each(&|b| vec![b, 0]), "UTF-16"),
            (
                each(&|b| vec![if b.is_ascii() { b } else { b'?' }]),
                "ASCII",
            ),
            (each(&|b| format!("{b:02X} ").into()), "hex dump"),
        ];
        for (converted, how) in conversions {
            let message = refusal(&converted);
            assert!(
                message.contains("converted as text") && message.contains(how),
                "{message}"
            );
        }
    }
    let noise: Vec<u8> = (0..5000u32).map(|n| (n * n / 7) as u8).collect();
    for (bytes, cause) in [
        (&b""[..], "is empty"),
        (b"INFO booted\n", "is text"),
        (b"\x7fELF\x01\x01", "--elf"),
        (b"\x1f\x8b\x08\0", "gzip"),
        (&noise, "holds no emb trace"),
        (&record(symbols(), &[]), "is empty"),
    ] {
        assert!(refusal(bytes).contains(cause), "{}", refusal(bytes));
    }
}

#[test]
fn an_unknown_stream_version_is_named_beside_ours() {
    let mut stretches = frames(2);
    for stretch in &mut stretches {
        stretch[MAGIC.len()] = 9;
    }
    let message = decode(&stretches.concat()).unwrap_err().to_string();
    assert!(message.contains("version 9") && message.contains(&format!("version {VERSION}")));
}

#[test]
fn names_are_never_taken_from_another_build() {
    let mut other = Script::booting(BUILD + 1, 0, Classes::ALL);
    let mut ours = Script::booting(BUILD, 1, Classes::ALL);
    let inputs = [
        other.frame(10).seal().input(),
        ours.frame(10).seal().input(),
    ];
    let recorded = decode(&record(symbols(), &inputs)).unwrap();
    let decoded = live(symbols(), &inputs);
    assert_eq!(recorded.lines, decoded.lines);
    assert_eq!(
        decoded.column("work_submit", "item"),
        json!(["#0x276", "uart::DRIVER.rx"])
    );
    assert_eq!(
        decoded.column("work_submit", "site"),
        json!(["site#0xa", "src/uart.rs:10"])
    );
    let warning = decoded.stats["warnings"][0].as_str().unwrap();
    assert!(warning.contains("1234abcd") && warning.contains("1234abce"));
}

fn restate_queue(script: &mut Script, max_latency: u64) {
    script.state(State::Queue {
        queue: QUEUE,
        length: 0,
        running: Default::default(),
        running_for: Ticks(0),
        resubmitted: false,
        resubmitted_for: Ticks(0),
        max_length: 7,
        max_latency: Ticks(max_latency),
        max_duration: Ticks(20),
        longest_item: RX,
    });
}

#[test]
fn a_lost_end_leaves_no_ghost_and_no_time_spans_the_gap() {
    let mut script = Script::new();
    let before = script
        .begin_frame(10)
        .submit(TX, SubmitResult::Queued)
        .seal()
        .input();
    let (item, requeued) = (RX, false);
    script
        .after(5)
        .event(Event::WorkEnd { item, requeued })
        .seal()
        .bytes();
    let after = script.after(1000).value(1).start(TX, 1005).seal().input();

    let decoded = live(symbols(), &[before.clone(), after.clone()]);
    assert_eq!(decoded.column("lost", "count"), json!([1]));
    assert_eq!(decoded.column("value", "context"), json!(["uart::QUEUE"]));
    assert_eq!(
        decoded.column("work_start", "latency_ns"),
        json!([10_000, null])
    );
    assert_eq!(decoded.stats["queues"][0]["length"], Value::Null);
    assert_eq!(
        decoded.stats["queues"][0]["duration_ns"]["max"],
        Value::Null
    );

    let (item, requeued) = (TX, false);
    restate_queue(
        script.after(3).event(Event::WorkEnd { item, requeued }),
        1005,
    );
    let restated = live(symbols(), &[before, after, script.seal().input()]);
    let queue = &restated.stats["queues"][0];
    assert_eq!(
        (&queue["length"], &queue["max_length"]),
        (&json!(0), &json!(7))
    );
    assert_eq!(
        queue["latency_ns"]["max"], 1_005_000,
        "the kernel's maximum was not dropped"
    );
    assert_eq!(queue["latency_ns"]["count"], 1);
}

/// A script whose ring has been full for a while, and what was in it.
fn overflow(script: &mut Script) -> Input {
    script.stalled = true;
    for _ in 0..100 {
        script.frame(10).switch(APP);
        (0..20).for_each(|value| _ = script.after(1).value(value));
        script.switch(IDLE);
    }
    script.stalled = false;
    script.seal().input()
}

#[test]
fn an_overflow_is_counted_exactly_and_names_the_noisiest_source() {
    let mut script = Script::new();
    let start = script.frame(10).frame(10).seal().input();
    let inputs = [
        start,
        overflow(&mut script),
        script.frame(10).seal().input(),
    ];
    let decoded = live(symbols(), &inputs);
    let health = decoded.health;
    assert_eq!(health.events + health.lost, script.count());
    assert_eq!(
        (health.overflows, health.before_attach, health.damaged_bytes),
        (1, 0, 0)
    );
    let overload = &decoded.stats["overload"];
    assert_eq!(overload["noisiest"], "uart::APP");

    let mut unstalled = Script::new();
    let burst = (0..100).map(|_| {
        (0..20).for_each(|value| _ = unstalled.after(1).value(value));
        unstalled.frame(10).switch(APP).switch(IDLE).bytes().len() as u64
    });
    let (needed, burst) = (
        overload["ring_bytes_needed"].as_u64().unwrap(),
        burst.sum::<u64>(),
    );
    assert!((burst..2 * burst).contains(&needed), "{needed} for {burst}");
}

#[test]
fn an_overflow_before_anyone_attached_is_not_loss() {
    let marks_backlog = Input::Attached(Attachment {
        sees_halts: true,
        marks_backlog: true,
    });
    let mut script = Script::new();
    let (backlog, present) = (overflow(&mut script), script.frame(10).seal().input());
    let by_probe = vec![
        marks_backlog,
        backlog.clone(),
        Input::EndOfBacklog,
        present.clone(),
    ];
    for inputs in [by_probe, vec![backlog, present]] {
        let health = live(symbols(), &inputs).health;
        assert_eq!(health.lost, 0);
        assert_eq!(health.events + health.before_attach, script.count());
    }
}

/// A quiet firmware's stretches are all sealed on time, so none says that the ring is full.
#[test]
fn a_ring_that_fills_slowly_is_not_taken_for_a_bad_link() {
    let mut script = Script::new();
    let mut fill = || {
        script.stalled = true;
        (0..2000).for_each(|value| _ = script.after(100_000).value(value).seal());
        script.stalled = false;
        [script.input(), script.frame(10).seal().input()]
    };
    let ([backlog, present], later) = (fill(), fill());
    let probe = Input::Attached(Attachment {
        sees_halts: true,
        marks_backlog: true,
    });
    let mut by_probe = vec![probe, backlog.clone(), Input::EndOfBacklog, present.clone()];
    for inputs in [&by_probe, &vec![backlog, present]] {
        let health = live(symbols(), inputs).health;
        assert_eq!((health.lost, health.before_attach > 0), (0, true));
    }
    by_probe.extend(later);
    let health = live(symbols(), &by_probe).health;
    assert_eq!((health.gaps, health.overflows), (1, 1));
}

#[test]
fn a_gap_after_a_backlog_that_left_room_is_loss() {
    let mut script = Script::new();
    let probe = Input::Attached(Attachment {
        sees_halts: true,
        marks_backlog: true,
    });
    let backlog = script.value(0).seal().input();
    script.after(1000).value(1).value(2).seal().bytes();
    let later = script.after(1000).value(3).seal().input();
    let health = live(symbols(), &[probe, backlog, Input::EndOfBacklog, later]).health;
    assert_eq!((health.lost, health.before_attach), (2, 0));
}

#[test]
fn a_reset_starts_a_boot_whether_or_not_its_number_survived() {
    for boot in [0, 1] {
        let mut first = Script::new();
        let cut_short = first.frame(10).seal().after(9).begin_frame(11).bytes();
        let mut second = Script::booting(BUILD, boot, Classes::ALL);
        let decoded = decode(&[cut_short, second.frame(12).seal().bytes()].concat()).unwrap();
        let health = decoded.health;
        assert_eq!((health.boots, health.lost, health.damaged_bytes), (2, 0, 0));
        assert_eq!(
            decoded.column("work_start", "latency_ns"),
            json!([10_000, 12_000])
        );
        assert_eq!(
            decoded.stats["queues"][0]["latency_ns"]["max_at"]["boot"],
            2
        );
    }
}

#[test]
fn a_filtered_class_is_not_recorded_rather_than_zero() {
    let mut script = Script::booting(BUILD, 0, Classes::THREAD | Classes::USER);
    let stats = live(symbols(), &[script.frame(10).seal().input()]).stats;
    assert_eq!(
        stats["not_recorded"],
        json!(["interrupt", "notify", "work", "sync", "timer"])
    );
    let queue = &stats["queues"][0];
    for figure in ["length", "max_length", "starts", "submits", "starts_per_s"] {
        assert_eq!(queue[figure], Value::Null, "{figure}");
    }
    assert_eq!(queue["latency_ns"]["count"], Value::Null);
}

#[test]
fn bits_are_unknown_after_their_class_was_off() {
    let mut script = Script::new();
    script.after(1).set(4, 40, SetOutcome::Pending);
    let before = script.seal().input();
    assert_eq!(
        live(symbols(), std::slice::from_ref(&before)).who[0]["pending"],
        true
    );
    script.set_classes(Classes::WORK).frame(10);
    script.set_classes(Classes::ALL).frame(11);
    let decoded = live(symbols(), &[before, script.seal().input()]);
    assert_eq!(decoded.who[1]["bit"], 2);
    assert_eq!(decoded.who[1]["pending"], Value::Null);
    assert_eq!(
        decoded.column("work_start", "latency_ns"),
        json!([10_000, 11_000])
    );
    assert_eq!(decoded.health.lost, 0);
}
