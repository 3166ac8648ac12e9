//! What keys and the mouse do.

use crossterm::event::{
    Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEventKind,
};
use emb_decoder::capture::Reader;
use emb_decoder::why::Why;
use tempfile::TempDir;

use crate::support::{Screen, is_long, mouse, plant, report};

#[test]
fn two_keys_lead_from_the_first_screen_to_the_cause() {
    let mut screen = Screen::of_scenario("slow-handler");
    assert!(screen.run(1000).selected().contains("SENSOR_QUEUE !"));
    let worst = screen.press("Enter Enter").selected();
    assert!(
        worst.ends_with("handler slow_handler::ERASE_PAGE"),
        "{worst}"
    );
    screen.line("→ interrupt ADC");
}

#[test]
fn vi_keys_and_arrows_do_the_same() {
    let mut screen = plant::screen();
    let first = screen.text();
    let by_arrows = screen.press("Right Down Down Up Right").text();
    assert_ne!(by_arrows, first);
    assert_eq!(screen.press("Left Up Left").text(), first);
    assert_eq!(screen.press("l j j k l").text(), by_arrows);
}

#[test]
fn a_key_release_does_nothing() {
    let mut screen = plant::screen();
    for kind in [KeyEventKind::Press, KeyEventKind::Release] {
        screen.send(&Event::Key(KeyEvent::new_with_kind(
            KeyCode::Tab,
            KeyModifiers::NONE,
            kind,
        )));
    }
    screen.line("LAST SET BY");
}

#[test]
fn the_mouse_changes_tabs_sorts_selects_and_opens() {
    let mut screen = plant::screen();
    assert!(
        screen
            .click("Threads")
            .click("CPU")
            .selected()
            .starts_with("idle")
    );
    screen.send(&mouse(MouseEventKind::ScrollDown, 0, 0));
    assert!(!screen.selected().starts_with("idle"));
    assert!(screen.click("IO_QUEUE").selected().contains("IO_QUEUE"));
    screen.click("IO_QUEUE").line("Threads › plant::IO_QUEUE");
    screen.click("Esc back").line("WAITS ON");
}

#[test]
fn tables_sort_and_filter_and_keep_the_chosen_row() {
    let mut screen = plant::screen();
    assert!(screen.press("3 o").selected().starts_with("clock"));
    assert!(screen.press("O").selected().starts_with("SYSTEM_QUEUE"));
    let chosen = screen.press("j").selected();
    assert_eq!(screen.press("O o o").selected(), chosen);
    assert!(
        screen
            .press("f HELD Enter")
            .selected()
            .starts_with("plant::HIGH")
    );
    assert!(!screen.text().contains("plant::APP"));
    screen.press("Esc").line("plant::APP");
}

#[test]
fn a_pause_holds_the_screen_and_loses_nothing() {
    let mut screen = plant::screen();
    let paused = screen.press("Enter Space").text();
    assert!(paused.contains("PAUSED"));
    assert_eq!(screen.run(1005).text(), paused);
    screen.press("Space").line("plant::PARSE idle 210 ");
    screen.line("lost 0");
}

#[test]
fn recent_figures_forget_and_a_reset_starts_again() {
    let mut screen = plant::screen();
    screen
        .run(10_905)
        .press("Enter")
        .line("plant::PARSE idle 1200 ");
    // The older of the two windows began at 5 s.
    let recent = screen.press("a").line("plant::PARSE idle");
    let starts: u32 = recent.split(' ').nth(2).unwrap().parse().unwrap();
    assert!((500..=1000).contains(&starts), "{recent}");
    screen.line("last 5-10 s");

    screen
        .press("a r")
        .run(50)
        .line("plant::PARSE idle 5 0 ns 0 ns 0 ns");
    screen.line("since reset");
    assert!(!screen.press("6").text().contains("slow-handler"));
}

#[test]
fn events_can_be_filtered_and_searched() {
    let mut screen = plant::screen();
    screen.size = (160, 30);
    let listed = screen.press("5 f work_start Space erase Enter").text();
    assert_eq!(listed.matches("item=plant::ERASE").count(), 5, "{listed}");
    assert_eq!(
        screen
            .press("f work_start Space !parse Space !erase Enter")
            .text()
            .matches("item=")
            .count(),
        1
    );

    assert!(
        screen
            .press("Esc / short Enter")
            .selected()
            .ends_with("frame 109 is short")
    );
    assert!(screen.press("n").selected().ends_with("frame 54 is short"));
    screen.press("n").line("no more matches");
    assert!(screen.press("N").selected().ends_with("frame 109 is short"));
    // A log stands between the events around it.
    assert!(screen.press("k").selected().starts_with("1.0833"));
    assert!(screen.press("j j").selected().starts_with("1.0930"));
}

#[test]
fn the_timeline_zooms_pans_and_follows() {
    let mut screen = plant::screen();
    // The first ERASE runs from 93.006 ms, and PARSE waits for all of it.
    screen
        .press("w")
        .line("plant::PARSE waited 4.00 ms 6.00 ms from 0.0920");
    screen.line("░░░░░░░░");
    screen.press("+").line("3.00 ms from 0.0935");
    screen.press("l l l l l l l l").line("3.00 ms from 0.0965");
    screen.press("G").run(5).line("3.00 ms from 1.09");
}

#[test]
fn a_finding_leads_to_its_evidence() {
    let mut screen = plant::screen();
    assert!(
        screen
            .press("6")
            .selected()
            .starts_with("slow-handler plant::ERASE")
    );
    screen.press("Enter").line("slow-handler: plant::ERASE");
    assert!(screen.line("████████████████").contains("IO_QUEUE"));
}

#[test]
fn the_worst_stretch_outlives_the_history_and_saves_as_a_capture() {
    let mut screen = plant::screen();
    // Enough to push the first second out of the history.
    for _ in 0..140 {
        (0..1000).for_each(|count| emb::value!("filler", count));
        screen.run(1);
    }
    screen.press("4 g").line("from 1.");
    screen
        .press("1 w")
        .line("plant::PARSE waited 4.00 ms 6.00 ms from 0.0920");
    screen.line("░░░░░░░░");
    screen.press("5 L").line("frame 54 is short");

    let directory = TempDir::new().unwrap();
    let path = screen.press("1").save('s', &directory);
    assert!(path.ends_with("embtop-worst-plant-IO_QUEUE-1.embt"));
    let mut why = Why::default();
    let session = Reader::open(&path, None)
        .unwrap()
        .read_all(&mut why)
        .unwrap();
    let worst = &why.worst_starts(session.model(), |_| true)[0];
    assert_eq!((worst.time_ns, worst.latency_ns), (97_006_000, 4_000_000));
    assert_eq!(worst.parts[0].name, "plant::ERASE");
    assert!(session.model().health().events < 1000);

    assert!(
        screen
            .save('s', &directory)
            .ends_with("embtop-worst-plant-IO_QUEUE-2.embt")
    );
    let recent = report(&screen.save('S', &directory));
    assert_eq!((recent.lost, recent.damaged_bytes), (0, 0));
    assert_eq!(recent.events, screen.state.model().health().events);
}

#[test]
fn a_worst_stretch_from_mid_trace_explains_itself() {
    let mut screen = plant::screen();
    screen.run(105).press("r").run(600);
    let directory = TempDir::new().unwrap();
    let mut why = Why::default();
    let mut reader = Reader::open(&screen.save('s', &directory), None).unwrap();
    let session = reader.read_all(&mut why).unwrap();
    let worst = why.worst_starts(session.model(), |_| true);
    let saved = worst
        .iter()
        .find(|start| start.time_ns == 1_347_006_000)
        .unwrap();
    assert_eq!(
        (saved.parts[0].name.as_str(), saved.parts[0].ns),
        ("plant::ERASE", 4_000_000)
    );
    assert_eq!(session.model().health().damaged_bytes, 0);
}

#[test]
fn random_input_at_random_sizes_never_panics() {
    let keys = "1 2 3 4 5 6 Tab Enter Enter Enter Esc Up Down Left Right Space g G + - o O r a f / n N L w t e ? [ ] : < > x";
    let keys: Vec<&str> = keys.split(' ').collect();
    let kinds = [
        MouseEventKind::Down(MouseButton::Left),
        MouseEventKind::ScrollUp,
        MouseEventKind::ScrollDown,
    ];
    for (seed, scenario) in (0..).zip(emb_scenarios::ALL) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut screen = Screen::of_scenario(scenario.name);
        for _ in 0..if is_long() { 4000 } else { 100 } {
            match random.u8(..20) {
                0 => screen.size = (random.u16(1..150), random.u16(1..40)),
                1 | 2 => drop(screen.run(random.u64(..150))),
                3..6 => drop(screen.send(&mouse(
                    kinds[random.usize(..3)],
                    random.u16(..100),
                    random.u16(..30),
                ))),
                _ => drop(screen.press(keys[random.usize(..keys.len())])),
            }
        }
        screen.size = (80, 24);
        screen.press("Esc").line("findings");
    }
}
