//! Saves the recent history when something goes wrong and nobody is watching.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use emb_decoder::check::{Budget, Check, Pass, Status, Tripwire, Verdict};
use emb_decoder::model::Observer;
use parking_lot::Mutex;

use crate::state::State;

/// A board in a reset loop must not fill the disk.
const MAX_CAPTURES: usize = 100;
/// Judging many items is slow, so it takes no more than one part in this of the time.
const JUDGING_SHARE: u32 = 20;

/// Follows the budgets, and saves captures if it has a directory for them.
pub struct Trigger {
    directory: Option<PathBuf>,
    budgets: Vec<Budget>,
    tripwire: Tripwire,
    check: Check,
    rewinds: u64,
    rests_until: Instant,
    /// The count of breaching samples when the budgets were last judged.
    judged: u64,
    /// The value that was last saved, for each budget and subject that is breached.
    saved: BTreeMap<String, u64>,
    /// The latest boot whose fault has been saved.
    faulted: u64,
    /// How many faults of partitions there had been when one was last saved.
    contained: u64,
    captures: usize,
}

impl Trigger {
    pub fn new(directory: Option<PathBuf>, budgets: Vec<Budget>) -> Self {
        Self {
            directory,
            tripwire: Tripwire::new(budgets.clone()),
            check: Check::new(budgets.clone()),
            budgets,
            rewinds: 0,
            rests_until: Instant::now(),
            judged: 0,
            saved: BTreeMap::new(),
            faulted: 0,
            contained: 0,
            captures: 0,
        }
    }

    /// What must follow the trace, if there are budgets.
    pub fn observer(&mut self) -> impl Observer {
        (!self.budgets.is_empty()).then_some((&mut self.tripwire, self.check.observer(Pass::Whole)))
    }

    pub fn verdict(&self, state: &State) -> Option<Verdict> {
        (!self.budgets.is_empty()).then(|| self.check.verdict(state.model()))
    }

    /// After a seek backwards, what has been counted is still to come.
    pub fn forget_if_rewound(&mut self, state: &State) {
        if std::mem::replace(&mut self.rewinds, state.rewinds()) != self.rewinds {
            self.check = Check::new(self.budgets.clone());
        }
    }

    /// Lets the next [`Self::fire`] judge the budgets, however lately it has.
    pub fn hurry(&mut self) {
        self.rests_until = Instant::now();
    }

    /// Saves a capture if there is a new reason to. Only a `thorough` look finds the breaches that
    /// no single sample shows, such as a percentile or an item that never starts.
    pub fn fire(&mut self, state: &Mutex<State>, thorough: bool) {
        let Some(directory) = self
            .directory
            .clone()
            .filter(|_| self.captures < MAX_CAPTURES)
        else {
            return;
        };
        let locked = state.lock();
        let Some((reason, cause)) = self
            .fault(&locked)
            .or_else(|| self.partition_fault(&locked))
            .or_else(|| self.breach(&locked, thorough))
        else {
            return;
        };
        let clip = locked.clip_of_history(reason);
        drop(locked);
        let saved = clip.save(&directory);
        self.captures += 1;
        let mut state = state.lock();
        match saved {
            Ok(path) => state.tell(format!("Saved {}: {cause}", path.display())),
            Err(error) => state.failure = Some(error.to_string()),
        }
        if self.captures == MAX_CAPTURES {
            state.tell(format!(
                "--trigger has saved {MAX_CAPTURES} captures, and saves no more."
            ));
        }
    }

    fn fault(&mut self, state: &State) -> Option<(&'static str, String)> {
        let (boot, text) = state
            .last_fault()
            .filter(|(boot, _)| *boot > self.faulted)?;
        self.faulted = *boot;
        Some(("fault", text.clone()))
    }

    /// A partition that faults again and again is saved ever more rarely, so others get their turn.
    fn partition_fault(&mut self, state: &State) -> Option<(&'static str, String)> {
        let (count, text) = state.partition_faults();
        (count > 2 * self.contained).then(|| {
            self.contained = count;
            ("partition-fault", text.into())
        })
    }

    fn breach(&mut self, state: &State, thorough: bool) -> Option<(&'static str, String)> {
        let (breaches, start) = (self.tripwire.breaches(), Instant::now());
        if self.judged == breaches && !thorough || start < self.rests_until {
            return None;
        }
        let verdict = self.verdict(state)?;
        (self.judged, self.rests_until) = (breaches, start + start.elapsed() * JUDGING_SHARE);
        let mut cause = None;
        for outcome in verdict.results {
            let budget = format!("{:?} {:?} {}", outcome.name, outcome.metric, outcome.limit);
            let value = outcome.value.unwrap_or(0);
            let is_news =
                (self.saved.get(&budget)).is_none_or(|&saved| value > saved.saturating_mul(2));
            if outcome.status == Status::Breach && is_news {
                self.saved.insert(budget, value);
                cause = cause.or(Some(("breach", outcome.message)));
            }
        }
        cause
    }
}
