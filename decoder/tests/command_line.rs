//! `embtrace decode`, `stats` and `who`, as a user runs them.

use std::io::{BufRead, BufReader, Write};
use std::sync::Arc;

use emb_decoder::input::Input;
use emb_decoder::symbols::{Function, Log};
use emb_trace_format::{BitMask, Classes, Event, SetOutcome, SiteId, SubmitResult};
use serde_json::{Value, json};

use crate::script::*;
use crate::support::{command, embtrace, json_lines, record, run};

/// Frames at 100 us and 236 us. Then `UART` sets bit 2 at 400 us and 410 us, and `APP` clears it at 450 us.
fn capture() -> Vec<u8> {
    let mut script = Script::new();
    script.frame(10).frame(30);
    script.at(400).event(Event::IsrEnter { exception: UART });
    script.set(4, 40, SetOutcome::Pending);
    script.at(410).set(4, 40, SetOutcome::Pending);
    script.at(420).set(2, 41, SetOutcome::Woke);
    script
        .submit(TX, SubmitResult::Queued)
        .submit(TX, SubmitResult::AlreadyQueued);
    let (resumed, bits, site) = (Default::default(), BitMask(4), SiteId(50));
    script.event(Event::IsrExit { resumed }).switch(APP);
    script.at(450).event(Event::NotifyClear { bits, site });
    record(symbols(), &[script.at(500).seal().input()])
}

fn output(arguments: &[&str]) -> String {
    let run = embtrace(arguments, &capture());
    assert_eq!((run.status, &*run.stderr), (0, ""));
    run.stdout
}

fn decoded(filters: &[&str]) -> Vec<Value> {
    json_lines(output(&[&["decode", "-", "--json"], filters].concat()).as_bytes())
}

fn names(lines: &[Value]) -> Vec<&str> {
    (lines.iter().map(|line| line["event"].as_str().unwrap())).collect()
}

#[test]
fn decode_gives_the_documented_json() {
    let lines = decoded(&[]);
    let (queue, item) = ("uart::QUEUE", "uart::DRIVER.rx");
    for expected in [
        json!({"time_ns": 101_000, "event": "work_submit", "context": "UART0", "queue": queue,
            "item": item, "result": "queued", "site": "src/uart.rs:10"}),
        json!({"time_ns": 111_000, "event": "work_start", "context": queue, "queue": queue,
            "item": item, "latency_ns": 10_000}),
        json!({"time_ns": 121_000, "event": "bind_signal", "context": item, "object": "uart::FRAMES",
            "thread": "uart::APP", "bit": 0, "woke": true}),
        json!({"time_ns": 131_000, "event": "work_end", "context": item, "queue": queue,
            "item": item, "duration_ns": 20_000, "requeued": false, "next": "uart::APP"}),
        json!({"time_ns": 420_000, "event": "notify_set", "context": "UART0", "target": "uart::APP",
            "bits": 2, "woke": true, "dropped": false, "site": "src/uart.rs:41"}),
    ] {
        assert!(lines.contains(&expected), "{expected} is not in {lines:#?}");
    }
}

#[test]
fn decode_gives_aligned_text() {
    let expected = "    0.000111000  uart::QUEUE             work_start    queue=uart::QUEUE item=uart::DRIVER.rx latency=10.000us
    0.000136000  uart::APP               notify_block  next=idle mask=0x3(FRAME_READY) site=src/uart.rs:30 mode=any_clear
";
    let filters = [
        "--event",
        "work_start,notify_block",
        "--from",
        "1us",
        "--to",
        "200us",
    ];
    assert_eq!(output(&[&["decode", "-"], &filters[..]].concat()), expected);
}

#[test]
fn decode_filters_by_time_event_thread_and_item() {
    assert_eq!(
        names(&decoded(&["--from", "410us", "--to", "410us"])),
        ["notify_set"]
    );
    assert_eq!(decoded(&["--event", "work_submit"]).len(), 4);
    assert_eq!(
        names(&decoded(&["--item", "tx"])),
        ["boot", "work_submit", "work_submit"]
    );
    assert_eq!(
        names(&decoded(&[
            "--thread", "queue", "--from", "1us", "--to", "200us"
        ])),
        [
            "work_submit",
            "switch",
            "work_start",
            "put",
            "bind_signal",
            "work_end"
        ]
    );
    assert_eq!(
        decoded(&[
            "--thread",
            "UART0",
            "--item",
            "rx",
            "--event",
            "work_submit"
        ])
        .len(),
        2
    );
}

#[test]
fn stats_adds_up_to_what_the_script_did() {
    let stats: Value = serde_json::from_str(&output(&["stats", "-", "--json"])).unwrap();
    let totals = ["events", "lost", "damaged_bytes", "boots", "covered_ns"].map(|key| &stats[key]);
    assert_eq!(json!(totals), json!([36, 0, 0, 1, 500_000]));
    let queue = &stats["queues"][0];
    let counts = [
        "name",
        "length",
        "max_length",
        "submits",
        "coalesced",
        "starts_per_s",
    ];
    assert_eq!(
        json!(counts.map(|key| &queue[key])),
        json!(["uart::QUEUE", 1, 1, 4, 1, 4000.0])
    );
    assert_eq!(queue["latency_ns"]["max"], 30_000);
    assert_eq!(
        queue["latency_ns"]["max_at"],
        json!({"boot": 1, "time_ns": 267_000})
    );
    assert_eq!(queue["duration_ns"]["p50"], 20_000);

    let cpu = |table: &str| -> Value {
        let rows = stats[table].as_array().unwrap().iter();
        rows.map(|row| json!([row["name"], row["cpu_ns"]]))
            .collect()
    };
    let threads = json!([
        ["idle", 308_000],
        ["uart::APP", 90_000],
        ["uart::QUEUE", 78_000]
    ]);
    assert_eq!(cpu("threads"), threads);
    assert_eq!(cpu("interrupts"), json!([["UART0", 24_000]]));
    assert_eq!(
        cpu("items"),
        json!([["uart::DRIVER.rx", 40_000], ["uart::DRIVER.tx", 0]])
    );
    assert_eq!(stats["threads"][1]["wake_to_run_ns"]["max"], 10_000);

    let text = output(&["stats", "-"]);
    assert!(
        text.starts_with("36 events in 500 us of target time, 0 lost"),
        "{text}"
    );
    assert!(
        text.contains("cannot see halts") && text.contains("61.60%"),
        "{text}"
    );
}

#[test]
fn who_names_each_setter_and_consumer() {
    let who: Value = serde_json::from_str(&output(&["who", "-", "--json"])).unwrap();
    let setter =
        |bit: usize| json!(["context", "site", "via", "count"].map(|k| &who[bit]["setters"][0][k]));
    assert_eq!(
        setter(0),
        json!(["uart::DRIVER.rx", "src/uart.rs:20", "uart::FRAMES", 2])
    );
    assert_eq!(setter(1), json!(["UART0", "src/uart.rs:41", null, 1]));
    assert_eq!(who[0]["consumers"][0]["site"], "src/uart.rs:30");

    let expected = "uart::APP bit 2: 2 sets, 1 coalesced, waited 50.0 us (p50), 50.0 us (max)
  Set by  kind       via  at              count  coalesced  woke
  UART0   interrupt  -    src/uart.rs:40      2          1     0
  Consumed by  at              count  after blocking
  clear        src/uart.rs:50      1               0
";
    assert_eq!(
        output(&["who", "-", "--thread", "APP", "--bit", "2"]),
        expected
    );
    let second_frame = output(&["who", "-", "--bit", "frame_ready", "--from", "200us"]);
    assert!(
        second_frame.starts_with("uart::APP bit 0 FRAME_READY: 1 set,"),
        "{second_frame}"
    );
}

#[test]
fn who_at_gives_the_state_after_every_event_of_that_time() {
    let at = |time| output(&["who", "-", "--thread", "APP", "--at", time]);
    let blocked = "uart::APP: blocked for bits 0x3 at src/uart.rs:30";
    assert_eq!(at("399us"), format!("{blocked}, no bits pending\n"));
    let setter = "last set by UART0 (src/uart.rs:40) at 0.000410000 s";
    assert_eq!(
        at("415us"),
        format!("{blocked}, bits 0x4 pending\n  bit 2 for 15.0 us, {setter}\n")
    );
    assert_eq!(at("450us"), "uart::APP: running, no bits pending\n");
    assert_eq!(at("500us"), at("450us"));
    embtrace(&["who", "-", "--at", "501us"], &capture()).assert_refused("does not cover");
}

#[test]
fn a_filtered_class_reads_not_recorded() {
    let trace = Script::booting(BUILD, 0, Classes::USER)
        .frame(10)
        .seal()
        .bytes();
    for command in ["stats", "who"] {
        let run = embtrace(&[command, "-"], &trace);
        assert!(run.stdout.contains("not recorded") && run.stderr.contains("not recorded"));
    }
}

#[test]
fn loss_and_damage_go_to_standard_error_with_status_0() {
    let mut stretches = frames(3);
    stretches[2][50] ^= 1;
    for command in ["decode", "stats", "who"] {
        let run = embtrace(&[command, "-", "--json"], &stretches.concat());
        assert_eq!(run.status, 0);
        assert!(run.stderr.contains("10 events lost") && run.stderr.contains("damaged bytes"));
    }
}

#[test]
fn bad_input_gets_a_cause_a_next_step_and_status_2() {
    let directory = tempfile::tempdir().unwrap();
    let (directory, host_program) = (
        directory.path().to_str().unwrap(),
        env!("CARGO_BIN_EXE_embtrace"),
    );
    let missing = &format!("{directory}/missing");
    for (arguments, cause) in [
        (&["decode", missing][..], "cannot read"),
        (&["stats", directory], "cannot read"),
        (&["stats", "-", "--elf", missing], "cannot read"),
        (
            &["stats", "-", "--elf", host_program],
            "is not linked Cortex-M firmware",
        ),
        (&["who", "-", "--thread", "AP"], "no thread named \"AP\""),
        (&["who", "-", "--bit", "32"], "no bit named \"32\""),
        (&["who", "-", "--boot", "2"], "no boot 2"),
        (&["decode", "-", "--item", "nx"], "no item named \"nx\""),
        (&["decode", "-", "--from", "2s", "--to", "1s"], "is after"),
    ] {
        embtrace(arguments, &capture()).assert_refused(cause);
    }
    embtrace(&["stats", "-"], b"hello\n").assert_refused("is text");
}

#[test]
fn a_closed_pipe_ends_quietly() {
    for arguments in [["decode", "-"], ["stats", "-"], ["who", "-"]] {
        let mut child = command(&arguments).spawn().unwrap();
        drop(child.stdout.take());
        child.stdin.take().unwrap().write_all(&capture()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(
            (output.status.code(), &output.stderr[..]),
            (Some(0), &b""[..])
        );
    }
}

#[test]
fn a_live_pipe_is_listed_before_it_ends() {
    let mut child = command(&["decode", "-", "--event", "work_end"])
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut stdin = child.stdin.take().unwrap();
    for (index, stretch) in frames(3).iter().enumerate() {
        stdin.write_all(stretch).unwrap();
        assert!(index == 0 || lines.next().unwrap().unwrap().contains("work_end"));
    }
    drop(stdin);
    assert!(child.wait().unwrap().success());
}

#[test]
fn colour_follows_no_color() {
    for arguments in [["decode", "-"], ["stats", "-"], ["who", "-"]] {
        let mut command = command(&arguments);
        let mut has_colour = |variable| {
            run(command.env(variable, "1"), &capture())
                .stdout
                .contains('\x1b')
        };
        assert!(!has_colour("NOTHING_SPECIAL"));
        assert!(has_colour("CLICOLOR_FORCE"));
        assert!(!has_colour("NO_COLOR"));
    }
}

#[test]
fn text_from_firmware_stays_text() {
    let awkward = "a\x1b]0;title\x07\u{202e}\"\n\\";
    let mut symbols = symbols();
    let table = Arc::make_mut(&mut symbols);
    table
        .objects
        .values_mut()
        .for_each(|name| *name = awkward.into());
    table
        .sites
        .values_mut()
        .for_each(|site| site.file = awkward.into());
    let handler = Function {
        name: awkward.into(),
        source: table.sites.get(&1).cloned(),
    };
    table.handlers.insert(RX.0, handler);
    let log = Input::Log(Log {
        ticks: Some(5),
        level: None,
        text: awkward.into(),
        source: table.sites.get(&1).cloned(),
    });
    let capture = record(symbols, &[log, Input::Trace(frames(1).concat())]);
    for name in ["decode", "stats", "who", "why"] {
        let text = run(command(&[name, "-"]).env("CLICOLOR_FORCE", "1"), &capture).stdout;
        assert!(text.contains("title") && !text.contains("\x1b]"), "{name}");
        assert!(!text.contains(['\x07', '\u{202e}']), "{name}");
    }
    let json = embtrace(&["decode", "-", "--json"], &capture).stdout;
    assert_eq!(json_lines(json.as_bytes()).len(), 19);
}

#[test]
fn a_long_run_shows_progress_on_a_terminal_and_clears_it() {
    let directory = tempfile::tempdir().unwrap();
    let in_directory = |program: &str, arguments: &[&str]| {
        let mut command = std::process::Command::new(program);
        let output = command.args(arguments).current_dir(&directory).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let tmux = |arguments: &[&str]| in_directory("tmux", &[&["-S", "socket"], arguments].concat());
    in_directory("mkfifo", &["capture", "end"]);
    let line = format!("'{}' who capture; cat end", env!("CARGO_BIN_EXE_embtrace"));
    tmux(&["-f", "/dev/null", "new-session", "-d", &line]);

    let open = |name| std::fs::File::create(directory.path().join(name)).unwrap();
    let (mut capture, mut script) = (open("capture"), Script::new());
    let screen_with =
        |text| Some(tmux(&["capture-pane", "-p"])).filter(|s: &String| s.contains(text));
    let bar = emb_board::wait_for("the progress bar", || {
        capture.write_all(&script.frame(10).seal().bytes())?;
        Ok(screen_with("B read"))
    });
    drop(capture);
    let answer = emb_board::wait_for("the answer", || Ok(screen_with("Consumed by")));
    tmux(&["kill-server"]);
    bar.unwrap();
    assert!(!answer.unwrap().contains("B read"));
}
