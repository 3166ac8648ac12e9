//! The listings. Each builds one value, which is printed as text or as JSON.

mod bits;
mod budgets;
mod crash;
mod objects;
mod partitions;
mod suppliers;
mod threads;
mod timers;
mod trace;
mod work;

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use emb_decoder::elf::Elf;
use emb_decoder::names::is_named;
use emb_decoder::output_file::OutputFile;
use serde::Serialize;

use crate::debuggee::Debuggee;
use crate::inspection::Inspection;

/// A listing, with `Source` as the options that say where to read from. Inside a debugger it has none.
#[derive(Clone, Debug, clap::Subcommand)]
pub enum Listing<Source: clap::Args> {
    /// Running, pending and delayed work, and what a blocked handler waits on
    Work {
        /// Where to read from.
        #[command(flatten)]
        common: Common<Source>,
        /// Show only this item, in any state: a name such as DRIVER.rx_work, or an address
        item: Option<String>,
    },
    /// Each thread's pending, awaited and bound notification bits, and who set them
    Bits(Common<Source>),
    /// Threads with their waits, priorities, stack use and mutexes, and any deadlock
    Threads {
        /// Where to read from.
        #[command(flatten)]
        common: Common<Source>,
        /// Show only this thread, with its backtrace: a name or an address
        thread: Option<String>,
        /// Show every thread's backtrace
        #[arg(long, short)]
        backtrace: bool,
    },
    /// Armed timers, delayed items and timeouts, earliest first
    Timers(Common<Source>),
    /// Semaphores, mutexes and other objects, with their waiters and bindings
    Objects(Common<Source>),
    /// Partitions with their threads, faults, restarts and denied calls
    Partitions(Common<Source>),
    /// Each thread's processor time, budget, overruns and missed deadlines, and the shares
    Budgets(Common<Source>),
    /// The last events, from the flight recorder
    Trace {
        /// Where to read from.
        #[command(flatten)]
        common: Common<Source>,
        /// Print only the last N
        #[arg(long, short = 'n', value_name = "N", conflicts_with = "output")]
        last: Option<usize>,
        /// Save them all as a capture, for embtop and embtrace
        #[arg(long, short, value_name = "FILE", conflicts_with = "json")]
        output: Option<PathBuf>,
        /// Replace that file if it exists
        #[arg(long, requires = "output")]
        force: bool,
    },
    /// The last crash: its cause, backtrace and registers, the pending work and the events before it
    Crash {
        /// Where to read from.
        #[command(flatten)]
        common: Common<Source>,
        /// Print this many events
        #[arg(long, short = 'n', value_name = "N", default_value_t = 20)]
        last: usize,
        /// Read a record that a unit uploaded. ELF may then be a directory to search for its build
        #[arg(long, value_name = "FILE", conflicts_with = "output")]
        record: Option<PathBuf>,
        /// Save the record, as a unit would upload it
        #[arg(long, short, value_name = "FILE", conflicts_with = "json")]
        output: Option<PathBuf>,
        /// Replace that file if it exists
        #[arg(long, requires = "output")]
        force: bool,
    },
}

/// The options that every listing has.
#[derive(Clone, Debug, clap::Args)]
pub struct Common<Source: clap::Args> {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Where to read from.
    #[command(flatten)]
    pub source: Source,
}

/// Inside a debugger, the source is its target.
#[derive(Clone, Debug, clap::Args)]
pub struct Attached {}

/// Show what the emb kernel is doing
#[derive(Debug, Parser)]
#[command(name = "emb", bin_name = "emb", no_binary_name = true, color = clap::ColorChoice::Never)]
pub struct InDebugger {
    #[command(subcommand)]
    listing: Listing<Attached>,
}

/// What a listing has to say.
#[derive(Debug)]
pub struct Report {
    /// The listing, ending in a line feed.
    pub output: String,
    /// Reasons to doubt it. JSON output holds them too.
    pub notes: Vec<String>,
}

impl<Source: clap::Args> Listing<Source> {
    /// The options that every listing has.
    pub fn common(&self) -> &Common<Source> {
        match self {
            Self::Work { common, .. }
            | Self::Threads { common, .. }
            | Self::Trace { common, .. }
            | Self::Crash { common, .. } => common,
            Self::Bits(common)
            | Self::Timers(common)
            | Self::Objects(common)
            | Self::Partitions(common)
            | Self::Budgets(common) => common,
        }
    }

    /// Makes the listing if it needs no target. `elf` may be a directory.
    pub fn run_offline(&self, elf: &Path) -> Option<Result<Report>> {
        match self {
            Self::Crash {
                record: Some(record),
                last,
                common,
                ..
            } => Some(crash::of_file(record, elf, *last, common.json)),
            _ => None,
        }
    }

    /// Reads the target and makes the listing.
    pub fn run(&self, elf: &Elf, debuggee: &mut dyn Debuggee) -> Result<Report> {
        let json = self.common().json;
        let look = |debuggee| Inspection::new(elf, debuggee);
        let saved = |path: &Path, notes| Report {
            output: format!("saved {}\n", path.display()),
            notes,
        };
        match self {
            Self::Work { item: None, .. } => {
                report(look(debuggee)?, json, |look| Ok(work::list(look)))
            }
            Self::Work {
                item: Some(item), ..
            } => report(look(debuggee)?, json, |look| work::one(look, item)),
            Self::Bits(_) => report(look(debuggee)?, json, |look| Ok(bits::list(look))),
            Self::Threads {
                thread, backtrace, ..
            } => report(look(debuggee)?, json, |look| {
                threads::list(look, thread.as_deref(), *backtrace)
            }),
            Self::Timers(_) => report(look(debuggee)?, json, |look| Ok(timers::list(look))),
            Self::Objects(_) => report(look(debuggee)?, json, |look| Ok(objects::list(look))),
            Self::Partitions(_) => report(look(debuggee)?, json, |look| Ok(partitions::list(look))),
            Self::Budgets(_) => report(look(debuggee)?, json, |look| Ok(budgets::list(look))),
            Self::Trace {
                output: Some(path),
                force,
                ..
            } => {
                let mut look = look(debuggee)?;
                let mut file = create(path, *force, &[elf.path()])?;
                file.write(&trace::capture(&mut look)?)?;
                file.finish()?;
                Ok(saved(path, look.notes))
            }
            Self::Trace { last, .. } => report(look(debuggee)?, json, |look| {
                trace::list(look, last.unwrap_or(usize::MAX))
            }),
            Self::Crash {
                output: Some(path),
                force,
                ..
            } => {
                let mut file = create(path, *force, &[elf.path()])?;
                file.write(&crash::bytes(elf, debuggee)?)?;
                file.finish()?;
                Ok(saved(path, Vec::new()))
            }
            Self::Crash { last, .. } => (self.run_offline(elf.path()))
                .unwrap_or_else(|| crash::of_target(elf, debuggee, *last, json)),
        }
    }

    fn names_a_file(&self) -> bool {
        matches!(
            self,
            Self::Trace {
                output: Some(_),
                ..
            } | Self::Crash {
                output: Some(_),
                ..
            } | Self::Crash {
                record: Some(_),
                ..
            }
        )
    }
}

/// Starts a file to save to. Standard output carries the listings, and inside a debugger the shim's requests.
pub fn create(path: &Path, replace: bool, inputs: &[&Path]) -> Result<OutputFile> {
    anyhow::ensure!(
        path != Path::new("-"),
        "this is saved only to a file; pass its name to -o"
    );
    OutputFile::create(path, replace, inputs)
}

/// Who typed a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Typist {
    /// The user that runs this process.
    Owner,
    /// Whoever reached the GDB port, which gives no right to this user's files.
    Remote,
}

/// Runs what was typed after `emb` in a debugger. Notes follow the text, where the eye ends up.
pub fn run_typed(
    words: &[String],
    typist: Typist,
    elf: &Elf,
    debuggee: &mut dyn Debuggee,
) -> Result<String> {
    let listing = match InDebugger::try_parse_from(words) {
        Ok(typed) => typed.listing,
        Err(help) if !help.use_stderr() || words.is_empty() => return Ok(help.to_string()),
        Err(error) => anyhow::bail!(
            "{}",
            error.to_string().trim_start_matches("error: ").trim_end()
        ),
    };
    if typist == Typist::Remote && listing.names_a_file() {
        anyhow::bail!(
            "`monitor emb` opens no files; use embdbg itself, or GDB's own `emb` command"
        );
    }
    let Report { mut output, notes } = listing.run(elf, debuggee)?;
    if !listing.common().json {
        output.extend(notes.iter().map(|note| format!("note: {note}\n")));
    }
    Ok(output)
}

fn report<T: Serialize + fmt::Display>(
    mut look: Inspection<'_>,
    json: bool,
    list: impl FnOnce(&mut Inspection<'_>) -> Result<T>,
) -> Result<Report> {
    #[derive(Serialize)]
    struct Json<'a, T> {
        #[serde(flatten)]
        listing: T,
        time_ns: u64,
        consistent: bool,
        notes: &'a [String],
    }
    let listing = list(&mut look)?;
    let Inspection {
        snapshot, notes, ..
    } = look;
    let output = if json {
        let (time_ns, consistent) = (snapshot.nanos(snapshot.now), snapshot.is_sound());
        serde_json::to_string(&Json {
            listing,
            time_ns,
            consistent,
            notes: &notes,
        })? + "\n"
    } else {
        listing.to_string()
    };
    Ok(Report { output, notes })
}

/// Picks what the user means by an address, a whole name, or a name without its leading modules.
fn choose<T>(wanted: &str, noun: &str, candidates: Vec<(String, u64, T)>) -> Result<T> {
    let wanted = wanted.trim_start_matches('&');
    let address = parse_address(wanted);
    let is_whole = candidates.iter().any(|(name, ..)| name == wanted);
    let mut found: Vec<_> = (candidates.into_iter())
        .filter(|(name, at, _)| {
            let is_part = !is_whole && (is_named(name, wanted) || is_named(wanted, name));
            name == wanted || Some(*at) == address || is_part
        })
        .collect();
    match found.len() {
        0 => anyhow::bail!(
            "there is no {noun} called {wanted:?}; give a name as the listings print it, or an address such as 0x20000100"
        ),
        1 => Ok(found.remove(0).2),
        _ => {
            let names: Vec<_> = found
                .iter()
                .take(5)
                .map(|(name, ..)| name.as_str())
                .collect();
            anyhow::bail!(
                "{wanted:?} fits several: {}; give more of the name",
                names.join(", ")
            )
        }
    }
}

/// Parses an address as `0x2000_0000`.
pub(crate) fn parse_address(text: &str) -> Option<u64> {
    let digits = text
        .strip_prefix("0x")
        .or_else(|| text.strip_prefix("0X"))?;
    u64::from_str_radix(&digits.replace('_', ""), 16).ok()
}
