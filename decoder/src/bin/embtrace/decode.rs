//! `embtrace decode`.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context as _, Result, ensure};
use clap::builder::PossibleValuesParser;
use emb_decoder::listing::{self, Field, Format, Lines};
use emb_decoder::model::{Context, Interner, Model, Notice, Observer, Step};
use emb_decoder::who::Window;
use emb_trace_format::ObjectId;

use crate::output;
use crate::output::CANNOT_WRITE;
use crate::select::{TimeArguments, is_named, require};
use crate::source::Source;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Only these events, such as work_start,log
    #[arg(
        long,
        value_name = "NAME",
        value_delimiter = ',',
        hide_possible_values = true
    )]
    #[arg(value_parser = PossibleValuesParser::new(listing::names()))]
    event: Vec<String>,
    /// Only events that these threads, queues or interrupts raised or are named in; the end of a name is enough
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    thread: Vec<String>,
    /// Only events that these work items or timers raised or are named in
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    item: Vec<String>,
    #[command(flatten)]
    time: TimeArguments,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let wants_logs = arguments.event.iter().any(|event| event == "log");
    ensure!(
        !wants_logs || arguments.thread.is_empty() && arguments.item.is_empty(),
        "a log message does not tell who logged it; leave out --thread and --item, and go by its source line"
    );
    let mut stdout = io::stdout();
    let format = match (arguments.json, AutoStream::choice(&stdout)) {
        (true, _) => Format::Json,
        (false, ColorChoice::Never) => Format::Text,
        (false, _) => Format::Coloured,
    };
    let window = arguments.time.window()?;
    let names = arguments.event.len() + arguments.thread.len() + arguments.item.len();
    let mut listing = Listing {
        lines: Lines::new(format),
        has_logs: false,
        filter: (window.is_some() || names > 0).then(|| Filter {
            window,
            events: &arguments.event,
            threads: Names::new(&arguments.thread),
            items: Names::new(&arguments.item),
        }),
    };
    // A bar would tear the lines on the same terminal.
    let show_progress = !stdout.is_terminal();
    let session = (arguments.source).stream(&mut listing, show_progress, |listing| {
        let out = &mut listing.lines.out;
        stdout.write_all(out.as_bytes()).context(CANNOT_WRITE)?;
        out.clear();
        Ok(())
    })?;

    let model = session.model();
    arguments.time.check_boot(model)?;
    let threads = model.threads().of_all_builds().map(|(_, t)| &*t.name);
    let interrupts = model.irqs().of_all_builds().map(|(_, irq)| &*irq.name);
    require("thread", &arguments.thread, threads.chain(interrupts))?;
    let items = model.items().of_all_builds().map(|(_, item)| &*item.name);
    require("item", &arguments.item, items)?;
    if wants_logs && !listing.has_logs {
        output::warn("the capture has no log messages. Raw bytes never do: record with embtop");
    }
    Ok(ExitCode::SUCCESS)
}

struct Listing<'a> {
    lines: Lines,
    has_logs: bool,
    filter: Option<Filter<'a>>,
}

struct Filter<'a> {
    window: Option<Window>,
    events: &'a [String],
    threads: Names<'a>,
    items: Names<'a>,
}

/// Typed names, and for each id so far whether it is one of them.
struct Names<'a> {
    typed: &'a [String],
    verdicts: Interner,
}

impl<'a> Names<'a> {
    fn new(typed: &'a [String]) -> Self {
        Self {
            typed,
            verdicts: Interner::default(),
        }
    }

    fn has(&mut self, model: &Model, id: ObjectId) -> bool {
        let key = u64::from(model.boot().build_id) << 32 | u64::from(id.0);
        let verdict = self.verdicts.get(key).unwrap_or_else(|| {
            let name = model.label(id);
            let verdict = usize::from(self.typed.iter().any(|typed| is_named(&name, typed)));
            self.verdicts.insert(key, verdict);
            verdict
        });
        verdict != 0
    }

    fn concern(&mut self, model: &Model, step: &Step) -> bool {
        if self.typed.is_empty() {
            return true;
        }
        let mut found = false;
        let mut see = |field| found |= matches!(field, Field::Name(id) if self.has(model, id));
        see(listing::context(model, step.context));
        if let Context::Item(item) = step.context
            && let Some(queue) = model[item].queue
        {
            see(Field::Name(model[queue].id));
        }
        listing::fields(model, step, |_, field| see(field));
        found
    }
}

impl Filter<'_> {
    fn wants(&self, name: &str, model: &Model, time: u64) -> bool {
        let mut moment = model.moment();
        moment.time_ns = time;
        (self.window.as_ref()).is_none_or(|window| window.contains(moment))
            && (self.events.is_empty() || self.events.iter().any(|event| event == name))
    }

    #[inline(never)]
    fn wants_step(&mut self, model: &Model, step: &Step) -> bool {
        self.wants(listing::name(&step.event), model, model.now())
            && self.threads.concern(model, step)
            && self.items.concern(model, step)
    }

    /// Loss and damage concern every thread, and a log message none.
    fn wants_notice(&self, model: &Model, notice: &Notice<'_>) -> bool {
        let by_name = self.threads.typed.len() + self.items.typed.len() > 0;
        let Some((name, time)) = listing::notice(model, notice) else {
            return false;
        };
        let time = match (notice, &self.window) {
            (Notice::Log { .. }, _) if by_name => return false,
            // A gap is shown if any of it is in the window.
            (&Notice::Lost { since, .. }, Some(window)) => {
                model.now().min(since.max(*window.time.end()))
            }
            _ => time.unwrap_or(model.now()),
        };
        self.wants(name, model, time)
    }
}

impl Observer for Listing<'_> {
    #[inline(always)]
    fn event(&mut self, model: &Model, step: &Step) {
        if (self.filter.as_mut()).is_none_or(|filter| filter.wants_step(model, step)) {
            self.lines.event(model, step);
        }
    }

    fn unverified(&mut self, model: &Model, step: &Step) {
        if (self.filter.as_mut()).is_none_or(|filter| filter.wants_step(model, step)) {
            self.lines.unverified(model, step);
        }
    }

    fn notice(&mut self, model: &Model, notice: &Notice<'_>) {
        self.has_logs |= matches!(notice, Notice::Log { .. });
        if (self.filter.as_ref()).is_none_or(|filter| filter.wants_notice(model, notice)) {
            self.lines.notice(model, notice);
        }
    }
}
