//! Runs the real kernel with interrupts and timeouts injected at every point where it can be interrupted.
//!
//! A schedule says at which unmasking of interrupts each of a scenario's actions happens. A later
//! action can land inside the handler of an earlier one, or of the clock. Every schedule is a fresh
//! run, with the kernel's invariants checked at each step and the scenario's own at the end.

mod scenarios;

use std::cell::Cell;
use std::rc::Rc;
use std::vec::Vec;

use emb::sim::{self, Interrupt, Sim};
pub use scenarios::SCENARIOS;

use crate::fixture::{self, *};

/// Threads, and what may happen to them at any moment.
pub struct Scenario {
    /// What it is called.
    pub name: &'static str,
    /// Runs in the thread `MAIN`.
    start: fn(&Context),
    /// Each happens at most once in a run.
    actions: &'static [Action],
    /// Asserts what must hold once all is quiet, whichever actions happened.
    check: fn(),
}

enum Action {
    Interrupt(fn()),
    /// Two beats pass at once, so a timeout of one falls due.
    Timeout,
}

/// The number of a step, and of the action that happens there.
pub type Schedule = Vec<(u32, usize)>;

std::thread_local! {
    static BODIES: [Cell<fn()>; 4] = const { [const { Cell::new((|| ()) as fn()) }; 4] };
}

const fn line<const INDEX: usize>() -> Interrupt {
    Interrupt::new(INDEX as u8, INDEX as u8 + 1, || {
        BODIES.with(|all| all[INDEX].get())()
    })
    .untraced()
}

/// Each action is more urgent than those before it.
static LINES: [Interrupt; 4] = [line::<0>(), line::<1>(), line::<2>(), line::<3>()];

impl Scenario {
    /// Runs every schedule of up to `depth` actions, and returns how many there were.
    ///
    /// # Errors
    /// The first schedule that broke a rule.
    pub fn explore(&'static self, depth: usize) -> Result<u64, Schedule> {
        self.extend(&mut Vec::new(), depth)
    }

    fn extend(&'static self, schedule: &mut Schedule, depth: usize) -> Result<u64, Schedule> {
        let steps = self.run(schedule).ok_or_else(|| schedule.clone())?;
        let mut count = 1;
        if schedule.len() < depth {
            for step in schedule.last().map_or(0, |&(last, _)| last + 1)..steps {
                for action in 0..self.actions.len() {
                    if schedule.iter().all(|&(_, used)| used != action) {
                        schedule.push((step, action));
                        count += self.extend(schedule, depth)?;
                        schedule.pop();
                    }
                }
            }
        }
        Ok(count)
    }

    /// Returns the number of steps, unless a rule was broken.
    fn run(&'static self, schedule: &Schedule) -> Option<u32> {
        let mut sim = Sim::new();
        fixture::reset();
        scenarios::reset();
        MAIN.start(&MAIN_STACK, self.start).unwrap();
        let steps = Rc::new(Cell::new(0));
        let (counter, schedule) = (Rc::clone(&steps), schedule.clone());
        sim.on_unmask(move || {
            sim::assert_invariants();
            let step = counter.replace(counter.get() + 1);
            let Some(index) = schedule.iter().position(|&(at, _)| at == step) else {
                return;
            };
            match self.actions[schedule[index].1] {
                Action::Interrupt(body) => {
                    BODIES.with(|all| all[index].set(body));
                    LINES[index].pend();
                }
                Action::Timeout => sim::busy(beats(2)),
            }
        });
        sim.run_for(beats(20)).ok()?;
        std::panic::catch_unwind(self.check).ok()?;
        Some(steps.get())
    }
}
