//! Measures embtop on Linux, with 64 threads and 1,000 items:
//! `cargo run --release -p embtop --example measure [MILLION_EVENTS [CAPTURE]]`.
//!
//! Times are this thread's CPU time, so a busy machine changes them little.

#[path = "../tests/support/screen.rs"]
#[allow(dead_code, reason = "it serves the tests too")]
mod screen;

use std::path::Path;

use anyhow::{Context as _, Result};
use emb::prelude::*;
use emb::sim::{Interrupt, Named, Sim, busy};
use emb_decoder::capture::{Piece, Writer};
use emb_demo::Demo;
use embtop::{App, Look};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use rustix::time::{ClockId, clock_gettime};
use screen::{Screen, VIEWS};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// With the system queue and the idle thread, these make 64.
static THREADS: [Thread; 58] = [const { Thread::new(Priority::new(3)) }; _];
static QUEUES: [WorkQueue; 4] = [const { WorkQueue::new(Priority::new(4)) }; _];
static STACKS: [Stack<1024>; 62] = [const { Stack::new() }; _];
static ITEMS: [Work; 1000] = [const { Work::new(handle) }; _];
static DEVICE: Interrupt = Interrupt::new(0, 1, interrupt);
static TICK: Timer = Timer::in_interrupt(|| DEVICE.pend());
static TURN: AtomicUsize = AtomicUsize::new(1);

fn random(below: usize) -> usize {
    let turn = TURN.fetch_add(1, Relaxed) as u64;
    fastrand::Rng::with_seed(turn).usize(..below)
}

/// Most items are on one queue, whose table is then as long as can be.
fn interrupt() {
    for _ in 0..random(12) {
        let item = random(ITEMS.len());
        let _ = QUEUES[item.saturating_sub(ITEMS.len() - QUEUES.len())].submit(&ITEMS[item]);
    }
}

fn handle(_: &Context) {
    busy(Duration::from_nanos(random(4000) as u64));
    let _ = THREADS[random(THREADS.len())].notify(Bits::at(random(8) as u32));
}

fn thread(cx: &Context) {
    let all = Bits::from_mask(0xff);
    while cx.wait_any(all, Forever).is_ok() {
        busy(1.micros());
    }
}

fn boot() -> Sim {
    let (sim, mut stacks) = (Sim::new(), STACKS.iter());
    emb::names!(sim, DEVICE, TICK);
    let name = |it, kind, index| sim.names().add(it, format!("load::{kind}[{index}]"));
    for ((index, queue), stack) in QUEUES.iter().enumerate().zip(&mut stacks) {
        name(Named::of(queue), "QUEUES", index);
        queue.start(stack).expect("it is fresh");
    }
    for ((index, each), stack) in THREADS.iter().enumerate().zip(stacks) {
        name(Named::of(each), "THREADS", index);
        each.start(stack, thread).expect("it is fresh");
    }
    for (index, item) in ITEMS.iter().enumerate() {
        name(Named::of(item), "ITEMS", index);
    }
    TICK.start_periodic(1.millis(), 1.millis())
        .expect("it is fresh");
    sim
}

/// The CPU seconds that `work` takes.
fn timed(work: impl FnOnce()) -> f64 {
    let now = || clock_gettime(ClockId::ThreadCPUTime);
    let start = now();
    work();
    let spent = now() - start;
    spent.tv_sec as f64 + spent.tv_nsec as f64 / 1e9
}

fn resident() -> Result<String> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    Ok(line.context("Linux reports VmRSS")?.trim().into())
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let events = 1_000_000
        * arguments
            .next()
            .map_or(Ok(100), |millions| millions.parse::<u64>())?;
    let mut screen = Screen::new(Demo::new(boot()), "load");
    let create = |path: String| Writer::create(Path::new(&path), screen.demo.symbols(), false);
    let mut capture = arguments.next().map(create).transpose()?;

    let mut seconds = 0.0;
    for tenth in 1..=10 {
        while screen.state.model().health().events < events * tenth / 10 {
            let inputs = screen.demo.run_for(50.millis());
            if let Some(capture) = &mut capture {
                inputs.iter().try_for_each(|input| capture.write(input))?;
            }
            seconds += timed(|| {
                inputs
                    .into_iter()
                    .for_each(|input| screen.state.feed(Piece::Input(input), &mut ()))
            });
        }
        println!(
            "{:>11} events: {} resident",
            screen.state.model().health().events,
            resident()?
        );
    }
    let health = *screen.state.model().health();
    println!(
        "{:.1} million events/s, {} lost",
        health.events as f64 / seconds / 1e6,
        health.lost
    );
    println!(
        "{:6.1} ms to review the findings",
        1e3 * timed(|| screen.state.review())
    );

    screen.size = (200, 50);
    for (view, keys) in VIEWS.into_iter().chain([
        ("filter", "5 f x"),
        ("pause", "1 Space"),
        ("zoomed out", "4 - - - - - - -"),
    ]) {
        let (before, last) = keys.rsplit_once(' ').unwrap_or(("", keys));
        screen.app = App::new(Look::default());
        screen.press(before).draw();
        let key = crossterm::event::Event::Key(screen::codes(last)[0].into());
        let seconds = timed(|| {
            screen.app.handle(&key, &mut screen.state);
            screen
                .app
                .draw(&screen.state, &mut Buffer::empty(Rect::new(0, 0, 200, 50)));
        });
        println!("{:6.1} ms from key to frame: {view}", 1e3 * seconds);
    }
    Ok(())
}
