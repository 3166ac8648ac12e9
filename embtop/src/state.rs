//! All that is known of the trace. It has no terminal, no link and no wall clock in it.

mod bit_log;
mod evidence;
mod faults;
mod history;
mod playback;
mod pulse;
mod tape;
mod worst;

use std::sync::Arc;

use emb_decoder::capture::Piece;
use emb_decoder::input::Input;
use emb_decoder::lint::{Finding, Lints};
use emb_decoder::model::{Model, Moment, Observer, ThreadIx};
use emb_decoder::session::Session;
use emb_decoder::stats::Stats;
use emb_decoder::stream::Refusal;
use emb_decoder::symbols::{SymbolTable, Symbols};
use emb_decoder::who::Who;
use emb_decoder::why::{Selection, Why};
use emb_trace_format::Classes;

pub use bit_log::{BitLog, Change, Kind};
pub use evidence::Evidence;
pub use history::{Block, Entry, Excerpt, History, Row, Shift};
pub use playback::Playback;
pub use pulse::Pulse;
pub use worst::Start;

use crate::save::Clip;
use faults::{LastFault, PartitionFaults};
use tape::Tape;
use worst::Worst;

/// Recent figures cover between one and two of these.
const RECENT_NS: u64 = 5_000_000_000;
/// How many of its worst starts each item keeps.
const STARTS_KEPT: usize = 5;
/// How many findings keep the trace around them, and how much of it.
const FINDINGS_KEPT: usize = 32;
const FINDING_ROWS: usize = 4096;

/// Which figures to show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Window {
    #[default]
    AllTime,
    Recent,
}

impl Window {
    pub fn other(self) -> Self {
        match self {
            Self::AllTime => Self::Recent,
            Self::Recent => Self::AllTime,
        }
    }
}

/// Where the trace comes from, and how that is going.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    /// The chip, address, file or scenario.
    pub target: String,
    /// The name of the ELF.
    pub firmware: Option<String>,
    /// Why nothing arrives, and what to do.
    pub problem: Option<String>,
    /// How near the link is to losing data, from 0 to 1.
    pub fullness: Option<f32>,
    /// A capture is being written.
    pub recording: bool,
}

/// What a reset of the statistics starts again.
#[derive(Clone, Default)]
struct Analyses {
    all_time: Stats,
    /// The older first. Each starts again in turn.
    recent: [Stats; 2],
    who: Who,
    why: Why,
    lints: Lints,
    worst: Worst,
    findings: Vec<Finding>,
    around_findings: Vec<(Moment, Excerpt)>,
    was_reset: bool,
}

impl Analyses {
    fn new() -> Self {
        Self {
            why: Why::new(Selection {
                per_item: STARTS_KEPT,
                ..Selection::default()
            }),
            ..Self::default()
        }
    }
}

/// All that is known of a trace. A clone is a paused screen, or a checkpoint of a replay.
#[derive(Clone)]
pub struct State {
    /// Where the trace comes from.
    pub origin: Origin,
    pub(crate) playback: Option<Playback>,
    /// What the user has yet to be told.
    news: Vec<String>,
    /// Why a capture could not be written.
    pub(crate) failure: Option<String>,
    session: Session,
    symbols: Arc<dyn Symbols>,
    learned: Vec<Arc<SymbolTable>>,
    analyses: Analyses,
    recent_until: u64,
    last_fault: LastFault,
    partition_faults: PartitionFaults,
    pulse: Pulse,
    bit_log: BitLog,
    history: History,
    tape: Tape,
    revision: u64,
    reviewed: u64,
    rewinds: u64,
}

impl State {
    /// The state before any input, with names from `symbols`.
    pub fn new(symbols: Arc<dyn Symbols>, origin: Origin) -> Self {
        Self {
            origin,
            playback: None,
            news: Vec::new(),
            failure: None,
            session: Session::new(symbols.clone()),
            symbols,
            learned: Vec::new(),
            analyses: Analyses::new(),
            recent_until: RECENT_NS,
            last_fault: LastFault::default(),
            partition_faults: PartitionFaults::default(),
            pulse: Pulse::default(),
            bit_log: BitLog::default(),
            history: History::default(),
            tape: Tape::default(),
            revision: 0,
            reviewed: 0,
            rewinds: 0,
        }
    }

    /// Takes the next piece of the trace, which `extra` follows too.
    pub fn feed(&mut self, piece: Piece<'_>, extra: &mut impl Observer) {
        let input = match piece {
            Piece::Trace(bytes) => Input::Trace(bytes.to_vec()),
            Piece::Input(input) => input,
            other => {
                if let Piece::Names(names) = &other {
                    self.learned.push(Arc::new((**names).clone()));
                }
                return other.feed(&mut self.session, &mut ());
            }
        };
        let (session, mut observer) = self.observed(extra);
        session.feed(&input, &mut observer);
        drop(observer);
        self.tape.push(self.session.model(), input);
        (self.analyses.worst).keep(self.session.model(), &self.history, &self.tape);
        if self.elapsed() >= self.recent_until {
            let [older, newer] = &mut self.analyses.recent;
            *older = std::mem::take(newer);
            self.recent_until = self.elapsed().saturating_add(RECENT_NS);
        }
    }

    /// The session, with all that must follow it.
    pub(crate) fn observed(&mut self, extra: impl Observer) -> (&mut Session, impl Observer) {
        self.revision += 1;
        let Analyses {
            all_time,
            recent: [older, newer],
            who,
            why,
            lints,
            worst,
            ..
        } = &mut self.analyses;
        let analyses = ((all_time, (older, newer)), ((who, why), (lints, worst)));
        let records = (
            (&mut self.pulse, &mut self.bit_log),
            (&mut self.history, &mut self.tape),
        );
        (
            &mut self.session,
            (
                (analyses, records),
                ((&mut self.last_fault, &mut self.partition_faults), extra),
            ),
        )
    }

    /// Brings the findings up to date, which is too slow to do for every piece.
    pub fn review(&mut self) {
        if self.reviewed == self.revision {
            return;
        }
        let analyses = &mut self.analyses;
        let model = self.session.model();
        let findings = analyses.lints.findings(model);
        self.revision += u64::from(findings != analyses.findings);
        (analyses.findings, self.reviewed) = (findings, self.revision);
        let before = std::mem::take(&mut analyses.around_findings);
        for finding in analyses.findings.iter().take(FINDINGS_KEPT) {
            let Evidence { at, ns, .. } = Evidence::of_finding(finding);
            let excerpt = match before.iter().find(|(kept, _)| *kept == at) {
                Some((_, excerpt)) => excerpt.clone(),
                None => (self.history.excerpt(model))
                    .around(&(at.plus(-(ns as i64))..=at), FINDING_ROWS),
            };
            analyses.around_findings.push((at, excerpt));
        }
    }

    /// The model of the kernel.
    pub fn model(&self) -> &Model {
        self.session.model()
    }

    /// The target time that has been watched, over all boots.
    pub fn elapsed(&self) -> u64 {
        self.pulse.elapsed()
    }

    /// It changes whenever the screen should.
    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    pub(crate) fn touch(&mut self) {
        self.revision += 1;
    }

    pub(crate) fn tell(&mut self, news: String) {
        self.news.push(news);
        self.touch();
    }

    pub(crate) fn take_news(&mut self) -> Vec<String> {
        std::mem::take(&mut self.news)
    }

    /// The boot that the last fault ended, and a sentence about it.
    pub(crate) fn last_fault(&self) -> Option<&(u64, String)> {
        self.last_fault.0.as_ref()
    }

    /// How many times partitions have faulted in the trace, and a sentence about the last.
    pub(crate) fn partition_faults(&self) -> (u64, &str) {
        (self.partition_faults.0, &self.partition_faults.1)
    }

    /// Why there is no trace at all, if there is none.
    pub(crate) fn silence(&self) -> Option<String> {
        (self.model().health().boots == 0).then(|| match self.session.diagnosis() {
            None | Some(Refusal::Empty) => {
                "no trace arrived; `embtop --doctor` looks for the cause".into()
            }
            Some(refusal) => format!("what arrived {refusal}"),
        })
    }

    pub(crate) fn rewinds(&self) -> u64 {
        self.rewinds
    }

    /// A copy to go on from, without the bulk of the history.
    pub(crate) fn checkpoint(&self) -> Self {
        let mut checkpoint = self.clone();
        checkpoint.history.forget();
        checkpoint.tape = Tape::default();
        checkpoint
    }

    pub(crate) fn rewind(&mut self, checkpoint: &Self) {
        *self = Self {
            origin: self.origin.clone(),
            playback: self.playback,
            failure: self.failure.take(),
            revision: self.revision + 1,
            rewinds: self.rewinds + 1,
            ..checkpoint.clone()
        };
    }

    pub(crate) fn reset_statistics(&mut self) {
        self.analyses = Analyses {
            was_reset: true,
            ..Analyses::new()
        };
        self.recent_until = self.elapsed().saturating_add(RECENT_NS);
    }

    pub(crate) fn stats(&self, window: Window) -> &Stats {
        match window {
            Window::AllTime => &self.analyses.all_time,
            Window::Recent => &self.analyses.recent[0],
        }
    }

    /// Whether some events of `class` in `window` were lost or not recorded.
    pub(crate) fn is_partial(&self, window: Window, class: Classes) -> bool {
        let stats = self.stats(window);
        stats.gaps > 0 || stats.covered_by(class) < stats.covered
    }

    /// What `window` covers, unless that is the whole trace.
    pub(crate) fn part_covered(&self, window: Window) -> Option<&'static str> {
        match window {
            Window::AllTime => self.analyses.was_reset.then_some("since reset"),
            Window::Recent => Some("last 5-10 s"),
        }
    }

    pub(crate) fn pulse(&self) -> &Pulse {
        &self.pulse
    }

    pub(crate) fn who(&self) -> &Who {
        &self.analyses.who
    }

    pub(crate) fn why(&self) -> &Why {
        &self.analyses.why
    }

    pub(crate) fn bit_log(&self) -> &BitLog {
        &self.bit_log
    }

    pub(crate) fn findings(&self) -> &[Finding] {
        &self.analyses.findings
    }

    pub(crate) fn worst_start(&self, queue: ThreadIx) -> Option<Start> {
        self.analyses.worst.of(queue)
    }

    pub(crate) fn worst_queue(&self) -> Option<ThreadIx> {
        let queues = self.model().queues().map(|(queue, _)| queue);
        queues.max_by_key(|&queue| self.worst_start(queue).map(|start| start.latency))
    }

    /// The whole history.
    pub(crate) fn excerpt(&self) -> Excerpt {
        self.history.excerpt(self.model())
    }

    /// Whatever is kept that shows the most of `evidence`.
    pub(crate) fn excerpt_with(&self, evidence: &Evidence) -> Option<Excerpt> {
        let (history, begins) = (self.excerpt(), evidence.at.plus(-(evidence.ns as i64)));
        let of_findings = self
            .analyses
            .around_findings
            .iter()
            .map(|(_, excerpt)| excerpt);
        let kept = [&history]
            .into_iter()
            .chain(self.analyses.worst.excerpts())
            .chain(of_findings);
        let covering = kept.filter(|excerpt| excerpt.covers(evidence.at));
        covering
            .min_by_key(|excerpt| excerpt.start().max(begins))
            .cloned()
    }

    pub(crate) fn clip_of_history(&self, reason: &str) -> Clip {
        self.clip(reason, self.tape.all())
    }

    pub(crate) fn clip_of_worst(&self, queue: ThreadIx) -> Option<Clip> {
        let inputs = self.analyses.worst.inputs(queue, &self.tape)?;
        Some(self.clip(&format!("worst-{}", self.model()[queue].name), inputs))
    }

    fn clip(&self, reason: &str, inputs: Vec<Arc<Input>>) -> Clip {
        Clip {
            reason: reason.into(),
            inputs,
            sees_halts: self.model().health().sees_halts,
            symbols: self.symbols.clone(),
            learned: self.learned.clone(),
        }
    }

    /// The one thing that the user most needs to put right, if there is any.
    pub(crate) fn problem(&self) -> Option<String> {
        let (model, health) = (self.model(), self.model().health());
        let fault = || {
            Some(
                self.last_fault()
                    .filter(|(boot, _)| *boot == health.boots)?
                    .1
                    .clone(),
            )
        };
        let other_build = || {
            let (elf, target) = (self.symbols.build_id()?, model.boot().build_id);
            (health.boots > 0 && elf != target && self.learned.is_empty()).then(|| {
                format!("The ELF is build {elf:08x}, but the target runs build {target:08x}, so names are not shown. Pass the ELF that was flashed.")
            })
        };
        let other_version = || {
            let refusal = self
                .session
                .diagnosis()
                .filter(|refusal| matches!(refusal, Refusal::Version(_)));
            refusal.map(|refusal| format!("The target {refusal}."))
        };
        let overload = || {
            self.stats(Window::Recent)
                .overload(model)
                .map(|overload| format!("Events are being lost: {overload}."))
        };
        (self.failure.clone().or_else(fault).or_else(other_version))
            .or_else(|| self.origin.problem.clone())
            .or_else(other_build)
            .or_else(|| health.clock_fault.map(|fault| fault.to_string()))
            .or_else(overload)
    }
}
