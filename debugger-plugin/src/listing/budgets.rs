//! `budgets`: each thread's processor time, budget and missed deadlines, and the shares.

use std::collections::BTreeMap;
use std::fmt;

use emb_decoder::snapshot::{Account, Share, Thread};
use emb_decoder::units::Ns;
use serde::Serialize;

use crate::inspection::Inspection;
use crate::table::{Table, or_dash};

#[derive(Serialize)]
pub struct Budgets {
    threads: Vec<ThreadRow>,
    shares: Vec<ShareRow>,
}

#[derive(Serialize)]
struct ThreadRow {
    name: String,
    cpu_ns: u64,
    budget: Option<BudgetRow>,
    overruns: u32,
    misses: u32,
    share: Option<String>,
    throttled: bool,
}

#[derive(Serialize)]
struct BudgetRow {
    policy: &'static str,
    capacity_ns: u64,
    period_ns: u64,
    left_ns: u64,
    refill_in_ns: Option<u64>,
}

#[derive(Serialize)]
struct ShareRow {
    name: String,
    percent: u32,
    window_ns: u64,
    used_ns: u64,
    throttled: bool,
}

pub fn list(look: &Inspection<'_>) -> Budgets {
    let accounts = || (look.snapshot.threads.iter()).filter_map(|it| Some((it, it.account?)));
    let mut threads: Vec<_> = accounts()
        .map(|(it, account)| row(look, it, account))
        .collect();
    threads.sort_by_key(|thread| std::cmp::Reverse(thread.cpu_ns));
    let shares = accounts().filter_map(|(_, account)| account.share);
    let shares: BTreeMap<_, _> = shares.map(|share| (share.id, share)).collect();
    Budgets {
        threads,
        shares: shares.values().map(|it| share_row(look, it)).collect(),
    }
}

fn row(look: &Inspection<'_>, thread: &Thread, account: Account) -> ThreadRow {
    let nanos = |ticks| look.snapshot.nanos(ticks);
    ThreadRow {
        name: look.name(thread.id),
        cpu_ns: nanos(account.cpu),
        budget: account.budget.map(|budget| BudgetRow {
            policy: budget.policy.name(),
            capacity_ns: nanos(budget.capacity),
            period_ns: nanos(budget.period),
            left_ns: nanos(budget.left),
            refill_in_ns: budget.refill_in.map(nanos),
        }),
        overruns: account.overruns,
        misses: account.misses,
        share: account.share.map(|share| look.name(share.id)),
        throttled: account.throttled,
    }
}

fn share_row(look: &Inspection<'_>, share: &Share) -> ShareRow {
    ShareRow {
        name: look.name(share.id),
        percent: share.percent,
        window_ns: look.snapshot.nanos(share.window),
        used_ns: look.snapshot.nanos(share.used),
        throttled: share.throttled,
    }
}

impl ThreadRow {
    fn cells(&self) -> [String; 7] {
        let budget = self.budget.as_ref();
        let details = [
            budget.map(|budget| match budget.refill_in_ns {
                Some(ns) => format!("used up, refill in {}", Ns(ns)),
                None => format!("{} left", Ns(budget.left_ns)),
            }),
            self.share.as_ref().map(|share| format!("in {share}")),
            self.throttled.then(|| "throttled".into()),
        ];
        [
            self.name.clone(),
            Ns(self.cpu_ns).to_string(),
            or_dash(budget.map(|it| format!("{} in {}", Ns(it.capacity_ns), Ns(it.period_ns)))),
            or_dash(budget.map(|it| it.policy)),
            or_dash(budget.map(|_| self.overruns)),
            self.misses.to_string(),
            details.into_iter().flatten().collect::<Vec<_>>().join("; "),
        ]
    }
}

impl fmt::Display for Budgets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.threads.is_empty() {
            return writeln!(f, "this build keeps no budgets; they need EMB_BUDGETS=1");
        }
        let headings = [
            "thread", "cpu", "budget", "policy", "overruns", "misses", "",
        ];
        let mut table = Table::with_headings(&headings);
        self.threads.iter().for_each(|it| table.row(it.cells()));
        table.fmt(f)?;
        for share in &self.shares {
            let (name, percent) = (&share.name, share.percent);
            let (used, window) = (Ns(share.used_ns), Ns(share.window_ns));
            let throttled = if share.throttled { ", throttled" } else { "" };
            writeln!(f, "{name}: {percent}% of {window}, {used} used{throttled}")?;
        }
        Ok(())
    }
}
