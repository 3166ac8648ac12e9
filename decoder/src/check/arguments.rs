//! The command-line options that give budgets.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Budget;
use crate::figure::{Counted, Metric, Rank};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Budgets from a file and from options.
#[derive(clap::Args)]
pub struct BudgetArgs {
    /// A TOML file of budgets
    #[arg(long, value_name = "FILE")]
    budgets: Option<PathBuf>,
    /// The longest from submit to start on any queue, or for one queue, item or thread
    #[arg(long, value_name = "[NAME=]TIME", value_parser = budget(Metric::Latency(Rank::Max)))]
    max_latency: Vec<Budget>,
    /// The same for 99% of the starts
    #[arg(long, value_name = "[NAME=]TIME", value_parser = budget(Metric::Latency(Rank::P99)))]
    p99_latency: Vec<Budget>,
    /// The longest handler on any queue, or for one queue, item or interrupt
    #[arg(long, value_name = "[NAME=]TIME", value_parser = budget(Metric::Duration(Rank::Max)))]
    max_duration: Vec<Budget>,
    /// The most items pending on any queue, or on one
    #[arg(long, value_name = "[NAME=]COUNT", value_parser = budget(Metric::Length))]
    max_length: Vec<Budget>,
    /// The greatest CPU share of the firmware, or of one queue, item, thread, interrupt or partition
    #[arg(long, value_name = "[NAME=]PERCENT", value_parser = budget(Metric::Cpu))]
    max_cpu: Vec<Budget>,
    /// The most budget overruns since boot in the firmware, or of one thread or queue
    #[arg(long, value_name = "[NAME=]COUNT", value_parser = budget(Metric::Count(Counted::Overruns)))]
    max_overruns: Vec<Budget>,
    /// The most missed deadlines since boot in the firmware, or of one thread or queue
    #[arg(long, value_name = "[NAME=]COUNT", value_parser = budget(Metric::Count(Counted::Misses)))]
    max_misses: Vec<Budget>,
    /// The most faults since boot of all partitions, or of one
    #[arg(long, value_name = "[NAME=]COUNT", value_parser = budget(Metric::Count(Counted::Faults)))]
    max_faults: Vec<Budget>,
    /// The most restarts since boot of all partitions, or of one
    #[arg(long, value_name = "[NAME=]COUNT", value_parser = budget(Metric::Count(Counted::Restarts)))]
    max_restarts: Vec<Budget>,
    /// The most refused system calls since boot of all partitions, or of one
    #[arg(long, value_name = "[NAME=]COUNT", value_parser = budget(Metric::Count(Counted::Denials)))]
    max_denials: Vec<Budget>,
}

impl BudgetArgs {
    /// Reads the file, and adds the options.
    pub fn load(&self) -> Result<Vec<Budget>> {
        let mut budgets = Vec::new();
        if let Some(path) = &self.budgets {
            let cannot = || format!("cannot use the budget file {}", path.display());
            budgets = read_budgets(path).with_context(cannot)?;
        }
        let options = [
            &self.max_latency,
            &self.p99_latency,
            &self.max_duration,
            &self.max_length,
            &self.max_cpu,
            &self.max_overruns,
            &self.max_misses,
            &self.max_faults,
            &self.max_restarts,
            &self.max_denials,
        ];
        budgets.extend(options.into_iter().flatten().cloned());
        Ok(budgets)
    }
}

fn budget(metric: Metric) -> impl Fn(&str) -> Result<Budget, String> + Clone + Send + Sync {
    move |text| Budget::from_option(metric, text)
}

fn read_budgets(path: &Path) -> Result<Vec<Budget>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "it is over 1 MiB; pass a TOML file of budgets"
    );
    let text = String::from_utf8(bytes).context("it is not UTF-8 text; save it as UTF-8")?;
    Ok(Budget::from_toml(&text)?)
}
