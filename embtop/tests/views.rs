//! What each view shows. `INSTA_UPDATE=always` rewrites the snapshots, and `EMB_RECORD_PLANT=1`
//! the capture that they show.

use std::path::Path;
use std::sync::Arc;

use emb::sim::{Level, Named, Options, Sim, log};
use emb::trace::Classes;
use emb_decoder::capture::Reader;
use emb_decoder::input::Input;
use emb_decoder::symbols::NoSymbols;
use emb_demo::Demo;
use embtop::{App, Look, State};
use ratatui::style::Color;

use crate::support::{Screen, VIEWS, is_long, plant};

/// Starts each view afresh, with `look`.
fn each_view(screen: &mut Screen, look: Look, mut check: impl FnMut(&str, &mut Screen)) {
    let size = screen.size;
    for (name, keys) in VIEWS {
        (screen.app, screen.size) = (App::new(look), size);
        check(name, screen.press(keys));
    }
}

#[test]
fn every_view_matches_its_snapshots() {
    // A recording of the plant, so that tuning the kernel does not change the snapshots.
    let capture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/plant.embt");
    if std::env::var_os("EMB_RECORD_PLANT").is_some() {
        let directory = tempfile::TempDir::new().unwrap();
        std::fs::copy(plant::screen().save('S', &directory), &capture).unwrap();
    }
    let mut reader = Reader::open(&capture, None).unwrap();
    let mut screen = Screen::new(Demo::new(Sim::new()), "plant");
    screen.state = State::new(Arc::new(NoSymbols), screen.state.origin.clone());
    while let Some(piece) = reader.next_piece(256).unwrap() {
        screen.state.feed(piece, &mut ());
    }
    screen.state.review();
    for (width, height) in [(80, 24), (200, 50)] {
        screen.size = (width, height);
        each_view(&mut screen, Look::default(), |name, screen| {
            insta::assert_snapshot!(format!("{name}-{width}x{height}"), screen.text());
        });
    }
}

#[test]
fn the_figures_are_those_of_the_workload() {
    let mut screen = plant::screen();
    let queue = screen.selected();
    assert!(queue.starts_with("plant::IO_QUEUE ! 1 "), "{queue}");
    assert!(
        queue.contains("ERASE 1.99 ms 0 ns") && queue.ends_with("4.00 ms"),
        "{queue}"
    );
    screen.line("4.00 ms 100.0% handler plant::ERASE");

    screen.press("Enter").line("plant::PARSE pending 109 0 ns");
    screen.line("plant::ERASE running 5 ");
    screen.line("1.99 ms PARSE by RX");

    screen.size = (140, 24);
    screen.press("2").line(
        "plant::APP 0 READY awaited plant::PARSE via plant::FRAMES embtop/tests/support/plant.rs:",
    );
    screen.line("plant::APP 5 ALERT pending plant::PARSE ");
    screen
        .press("3")
        .line("plant::HIGH blocked plant::BUS, held by plant::LOW 1.09 s 5 ");
    screen.line("plant::LOW blocked time 1.09 s 1→5 ");
    // 109 runs of 200 us in 1,095 ms.
    screen.line("3 2.0% ");
    screen.line("RX interrupt ran 110 times");
}

#[test]
fn no_size_panics() {
    let (widths, heights): (Vec<u16>, Vec<u16>) = match is_long() {
        true => (
            (0..=160).chain([1000]).collect(),
            (0..=40).chain([300]).collect(),
        ),
        false => (
            vec![0, 1, 2, 3, 5, 9, 17, 40, 140],
            vec![0, 1, 2, 3, 4, 5, 6, 7, 9, 14],
        ),
    };
    each_view(&mut plant::screen(), Look::default(), |name, screen| {
        for &width in &widths {
            for &height in &heights {
                screen.size = (width, height);
                let frame = screen.draw();
                let is_blank = frame.content.iter().all(|cell| cell.symbol() == " ");
                assert!(
                    !is_blank || width < 17 || height < 4,
                    "{name} at {width}x{height}"
                );
            }
        }
    });
}

#[test]
fn ascii_and_no_color_lose_no_symbol() {
    let mut screen = plant::screen();
    screen.size = (200, 50);
    let mut unknowns = Vec::new();
    each_view(&mut screen, Look::default(), |_, screen| {
        unknowns.push(screen.text().matches('?').count())
    });
    let plainest = Look {
        monochrome: true,
        ascii: true,
    };
    each_view(&mut screen, plainest, |name, screen| {
        let text = screen.text();
        assert!(text.is_ascii(), "{name}:\n{text}");
        assert_eq!(
            text.matches('?').count(),
            unknowns.remove(0),
            "{name}:\n{text}"
        );
        let frame = screen.draw();
        assert!(
            frame
                .content
                .iter()
                .all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset))
        );
    });
}

/// The relative luminance of one of xterm's 240 fixed colours, as WCAG defines it.
fn luminance(index: u8) -> f64 {
    let linear = |level: u8| match f64::from(level) / 255.0 {
        dark @ ..=0.04045 => dark / 12.92,
        level => ((level + 0.055) / 1.055).powf(2.4),
    };
    let [red, green, blue] = crate::support::xterm::rgb(index).map(linear);
    0.2126 * red + 0.7152 * green + 0.0722 * blue
}

#[test]
fn every_colour_reads_on_black_and_on_white() {
    each_view(&mut plant::screen(), Look::default(), |name, screen| {
        for cell in screen.draw().content {
            assert_eq!(cell.bg, Color::Reset, "{name}");
            match cell.fg {
                Color::Reset => {}
                Color::Indexed(index @ 16..) => {
                    let own = luminance(index) + 0.05;
                    assert!(
                        own / 0.05 > 3.5 && 1.05 / own > 3.5,
                        "colour {index} in {name}"
                    );
                }
                other => panic!("the theme decides what {other} in {name} looks like"),
            }
        }
    });
}

#[test]
fn escape_codes_in_names_and_logs_stay_text() {
    let sim = plant::boot(Options::default());
    let hostile = "\x1b]0;owned\x07\x1b[2J\u{9b}31m\r\n";
    for it in [
        Named::of(&plant::IO_QUEUE),
        Named::of(&plant::PARSE),
        Named::of(&plant::APP),
    ] {
        sim.names().add(it, format!("a{hostile}"));
    }
    let mut screen = Screen::new(Demo::new(sim), hostile);
    screen.run(300);
    log(Level::Error, format_args!("b{hostile}"));
    screen.run(2).size = (200, 50);
    each_view(&mut screen, Look::default(), |name, screen| {
        assert!(
            !screen
                .text()
                .contains(|c: char| c.is_control() && c != '\n'),
            "{name}"
        );
    });
    screen
        .press("Esc 1")
        .line(r"a\u{1b}]0;owned\u{7}\u{1b}[2J\u{9b}31m\r\n");
    screen.press("5 L").line(r"b\u{1b}]0;owned\u{7}");
}

#[test]
fn after_loss_values_are_unknown_until_restated() {
    let mut screen = plant::screen();
    // The link drops half a second, then brings one stretch with no restatement in it.
    screen.demo.run_for(emb::time::Duration::from_millis(500));
    screen.demo.flush();
    emb::value!("tick", 1);
    let inputs = screen.demo.flush().into_iter();
    screen.feed(
        inputs
            .filter(|input| matches!(input, Input::Trace(_)))
            .collect(),
    );

    assert!(screen.line("cpu ").starts_with("cpu ? "));
    assert!(!screen.line("lost ").contains("lost 0"));
    let queue = screen.line("IO_QUEUE");
    assert!(
        queue.contains("! ? ") && queue.contains(" ? ? ~0 ns"),
        "{queue}"
    );
    assert!(queue.ends_with("≥4.00 ms"), "{queue}");
    screen.press("Enter").line("plant::PARSE ? ≥109 ~0 ns");
    screen.press("2").line("5 ALERT ? ");
    screen.press("3").line("plant::HIGH ? ? ");
    screen.press("4 -").line("╳╳╳╳");
    screen.press("5 f nothing Enter").line("events lost");

    screen.run(400).press("3").line("plant::HIGH blocked");
    screen.press("2").line("5 ALERT pending");
}

#[test]
fn a_class_that_is_off_is_not_recorded_and_never_zero() {
    let mut screen = plant::screen();
    emb::trace::set_classes(Classes::THREAD);
    screen.run(300).line("Work queues: not recorded");
    screen.press("2").line("Notification bits: not recorded");
    screen.press("3").line("RX interrupt not recorded");
}

#[test]
fn a_stuck_queue_shows_its_handler_its_wait_and_who_is_behind_it() {
    let mut screen = Screen::of_scenario("blocked-queue");
    screen.size = (160, 40);
    screen.run(3000).line("! stuck-queue");
    screen.line("has been waiting for 2.");
    assert!(screen.selected().contains(" ! 2 "));
    screen.press("Enter").line("blocked: blocked_queue::");
    assert_eq!(screen.text().matches(" pending ").count(), 2);
}

#[test]
fn overload_and_faults_are_announced() {
    let mut screen = Screen::of_scenario("overload");
    screen.run(700).line("Events are being lost: ADC raised");
    // ANALYSE waits for 3,000 interrupts of 1 us, and each of its starts is lost.
    assert!(screen.selected().ends_with(" 3.00 ms*"));
    screen.press("Enter").line("ANALYSE idle ≥0 ? ? ? ?");
    drop(screen);
    Screen::of_scenario("crash")
        .run(1000)
        .line("The kernel stopped: panic in crash::");
}

#[test]
fn a_budget_brings_the_protection_view_and_shows_who_is_held() {
    use emb::prelude::*;
    use emb::{Budget, Overrun};

    const FIFTH: Budget = Budget::new(
        Duration::from_millis(100),
        Duration::from_millis(500),
        Overrun::Suspend,
    );
    static GREEDY: Thread = Thread::new(Priority::new(3)).with_budget(FIFTH);
    static STACK: Stack<1024> = Stack::new();

    let mut plain = plant::screen();
    assert!(!plain.line("6 Findings").contains("Protection"));
    plain.press("7").line("no partitions or budgets");
    drop(plain);

    let sim = Sim::new();
    emb::names!(sim, GREEDY);
    GREEDY.start(&STACK, |_| emb::sim::busy(9.secs())).unwrap();
    let mut screen = Screen::new(Demo::new(sim), "greedy");
    screen.size = (120, 24);
    screen.run(1300).press("6 Tab");
    let row = screen.selected();
    assert!(
        row.starts_with("views::GREEDY no budget 100 ms in 500 ms"),
        "{row}"
    );
    assert!(row.ends_with("- - - 3 0"), "{row}");
    screen.line("Budget 100 ms in 500 ms, then suspend");
    assert!(screen.press("3").line("GREEDY").contains("no budget"));
    screen
        .press("7 Enter")
        .line("budget_overrun thread=GREEDY policy=suspend");
}
