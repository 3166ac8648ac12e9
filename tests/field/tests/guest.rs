//! The kernel among other people's drivers, handlers and clocks.

use emb_board::Qemu;
use emb_decoder::who::Who;
use emb_decoder::why::Why;

use crate::rig::{self, Run, assert_calls, guest};

fn line(text: &str) -> Option<String> {
    Some(rig::line("tests/field/firmware", "own-handlers", text))
}

#[test]
fn a_published_async_driver_runs_from_a_thread_that_sleeps_between_interrupts() {
    let directory = tempfile::tempdir().unwrap();
    let (chip, mut contents) = (directory.path().join("eeprom"), vec![0; 4096]);
    contents[..8].copy_from_slice(b"emb 0123");
    std::fs::write(&chip, &contents).unwrap();
    let image = guest("eeprom").build().unwrap();
    let drive = format!("if=none,id=rom,format=raw,file={}", chip.display());
    let device = "at24c-eeprom,bus=i2c,address=0x50,rom-size=4096,drive=rom";
    let run = Run::on(
        Qemu::new(&image).args(["-drive", &drive, "-device", device]),
        &image,
    );
    contents.copy_within(..8, 256);
    assert!(std::fs::read(&chip).unwrap() == contents);

    // Device address and memory address, device address and data; then a write, and a poll of two bytes.
    const BYTES_ON_THE_BUS: usize = (3 + 1 + 8) + (3 + 8) + 2;
    let trace = run.outcome.file("trace.bin").unwrap();
    let steps = run.events(&trace).into_iter().filter_map(|event| {
        let is_on_timer = event["exception"] == "TIMER0" || event["context"] == "TIMER0";
        Some(match event["event"].as_str().unwrap() {
            "notify_block" if event["next"].as_str().unwrap().ends_with("IDLE") => "sleeps ",
            "isr_enter" if is_on_timer => "interrupt ",
            "notify_set" if is_on_timer && event["woke"] == true => "wakes ",
            _ => return None,
        })
    });
    assert_eq!(
        steps.collect::<String>(),
        "sleeps interrupt wakes ".repeat(BYTES_ON_THE_BUS)
    );

    let mut who = Who::default();
    let session = run.decode(&trace, &mut who);
    let report = serde_json::to_value(who.report(session.model())).unwrap();
    assert_eq!(
        (&report[0]["thread"], &report[0]["name"]),
        (&"eeprom::STORAGE".into(), &"K_WAKER".into())
    );
    let setter = &report[0]["setters"][0];
    assert_eq!(
        (&setter["context"], &setter["count"]),
        (&"TIMER0".into(), &BYTES_ON_THE_BUS.into())
    );
}

#[test]
fn why_names_a_traced_critical_section() {
    let run = Run::of(&guest("own-handlers"), &[]);
    let mut why = Why::default();
    let session = run.decode(&run.outcome.file("trace.bin").unwrap(), &mut why);
    let worst = &why.worst_starts(session.model(), |_| true)[0];
    let longest = worst.parts.iter().max_by_key(|part| part.ns).unwrap();
    assert_eq!(longest.site, line("trace::critical"));
    assert!(longest.ns >= 500_000);
}

#[test]
fn the_application_keeps_its_own_handlers() {
    let run = Run::of(&guest("own-handlers"), &["panic"]);
    assert_eq!(
        run.outcome.output,
        "own panic handler: out of paper\nown HardFault handler\n"
    );
    let crash = run.crash();
    assert_eq!((crash.cause, &crash.site), ("panic", &line("out of paper")));

    let crash = Run::of(&guest("own-handlers"), &["hard-fault"]).crash();
    assert_eq!((crash.cause, &crash.site), ("hard_fault", &line("udf #7")));
    assert_calls(&crash, &["own_handlers::app"]);

    let run = Run::of(&guest("own-handlers"), &["blocking"]);
    let site = line("critical_section::with").unwrap();
    let told = format!("own panic handler: kernel fault: api_context at {site}:");
    assert!(
        run.outcome.output.starts_with(&told),
        "{}",
        run.outcome.output
    );
    assert_eq!(run.crash().cause, "api_context");
}

#[test]
fn time_stays_right_across_sleep_and_no_delay_is_short() {
    let run = Run::of(&guest("sleepy"), &[]);
    let output = &run.outcome.output;
    println!("{output}");
    let rows = |name: &'static str| {
        let rows = output
            .lines()
            .filter_map(move |line| line.strip_prefix(name));
        rows.map(|row| Vec::from_iter(row.split(' ').map(|number| number.parse::<u32>().unwrap())))
    };
    let only = |name| rows(name).next().unwrap()[0];
    // The clock counts every 32 us, and waking takes some more.
    assert!((10_000_000 - 64..10_000_200).contains(&only("sleep ")));
    assert!((2_500_000 - 32..2_500_200).contains(&only("embassy ")));
    // It wakes only to see the counter wrap, which takes 2.1 s, twice a wrap.
    assert!((10..=12).contains(&only("naps ")));
    assert!(output.contains("last deadline is due true"));
    assert_eq!(rows("delay ").count(), 100);
    for row in rows("delay ") {
        assert!((row[0]..row[0] + 200).contains(&row[1]), "{row:?}");
    }
}

#[test]
fn systick_keeps_time_under_long_handlers_and_ends_timeouts_on_time() {
    const MICROSECOND: u64 = 25;
    let run = Run::of(&guest("long-handler"), &[]);
    // The least that each takes, and how far the kernel's count may be from the other timer's.
    let expected = [
        ("handler", 7_500, 20),
        ("masked", 30_000, 20),
        ("short", 150, 20),
        ("wraps", 1_500_000, 20),
        ("alarms", 45_000, 2_000),
    ];
    let output = &run.outcome.output;
    assert_eq!(output.lines().count(), expected.len(), "{output}");
    for (line, (name, least, error)) in output.lines().zip(expected) {
        let counts = line.strip_prefix(name).unwrap().split_whitespace();
        let counts: Vec<u64> = counts.map(|count| count.parse().unwrap()).collect();
        assert!(counts[0].abs_diff(counts[1]) <= error, "{output}");
        let late = (counts[1] / MICROSECOND).checked_sub(least).expect(line);
        assert!(late < 100 || name == "alarms", "{output}");
    }

    let events = run.events(&run.outcome.file("trace.bin").unwrap());
    let entry = events
        .iter()
        .position(|event| event["exception"] == "TIMER0");
    let time = |after: usize| events[entry.unwrap() + after]["time_ns"].as_u64().unwrap();
    assert_eq!((time(1) - time(0)) / 100_000, 70);
}

/// The conformance suite needs eight. The system queue, at 2, starts after the thread at 2.
#[test]
fn four_priorities_keep_their_order() {
    let run = Run::of(&guest("few-priorities").env("EMB_PRIORITIES", "4"), &[]);
    let expected = "2 at 3\n3 at 2\nwork\n0 at 1\n1 at 0\n4 at 3\n";
    assert_eq!(run.outcome.output, expected);
}
