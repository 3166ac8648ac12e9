//! Budgets, as options and as a TOML file.

use std::fmt;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::figure::{Kind, Metric, WHOLE_CPU, parse_percent};
use crate::names::is_named;
use crate::units::parse_ns;

/// The version of the budget file that this release reads.
const VERSION: &str = "1";
const KINDS: [Kind; 5] = [
    Kind::Queue,
    Kind::Item,
    Kind::Thread,
    Kind::Interrupt,
    Kind::Partition,
];
/// As a name, this stands for everything of a kind.
const EVERY: &str = "*";

/// A limit on one metric of some things. It displays as `max_latency of queue RX_QUEUE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    /// Their kind, or any that has the metric.
    pub kind: Option<Kind>,
    /// Their name, or all of that kind.
    pub name: Option<String>,
    /// What is limited.
    pub metric: Metric,
    /// The greatest value that passes, in the metric's unit.
    pub limit: u64,
}

/// A budget file that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum BudgetError {
    /// It is not TOML.
    #[error("{}", .0.to_string().trim_end())]
    Syntax(#[from] toml::de::Error),
    /// A key or value is not one that a budget file has.
    #[error("line {line}: {message}")]
    Entry {
        /// Counted from 1.
        line: usize,
        /// The cause and the next step.
        message: String,
    },
    /// It sets no limit, and so could only ever pass.
    #[error("it holds no budget; add a line such as max_latency = \"500us\"")]
    Empty,
}

impl Budget {
    /// Reads an option's value: `LIMIT` for every queue (for CPU and counts, the whole firmware), or `NAME=LIMIT`.
    pub fn from_option(metric: Metric, text: &str) -> Result<Self, String> {
        Ok(match text.rsplit_once('=') {
            None => Self::overall(metric, parse_limit(metric, text)?),
            Some((name, limit)) => Self {
                kind: None,
                name: Some(name.trim().into()),
                metric,
                limit: parse_limit(metric, limit)?,
            },
        })
    }

    /// Reads a budget file.
    pub fn from_toml(text: &str) -> Result<Vec<Self>, BudgetError> {
        // It comes with text that is pasted from a page, and TOML's own message would not name it.
        let document = DeTable::parse(text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let line = text.bytes().take(at).filter(|&byte| byte == b'\n').count() + 1;
            match text
                .lines()
                .nth(line - 1)
                .is_some_and(|line| line.contains('\u{a0}'))
            {
                true => BudgetError::Entry {
                    line,
                    message: "it has a no-break space; type a plain space there".into(),
                },
                false => error.into(),
            }
        })?;
        let mut file = File {
            text,
            budgets: Vec::new(),
        };
        let document = document.get_ref();
        if let Some(version) = document.get("version") {
            file.check_version(version)?;
        }
        for (key, value) in document
            .iter()
            .filter(|(key, _)| key.get_ref() != "version")
        {
            match KINDS.into_iter().find(|kind| kind.name() == key.get_ref()) {
                Some(kind) => file.read_section(kind, None, value)?,
                None => {
                    let (metric, limit) = file.read_limit(None, key.get_ref(), value)?;
                    file.budgets
                        .push((value.span().start, Self::overall(metric, limit)));
                }
            }
        }
        if file.budgets.is_empty() {
            return Err(BudgetError::Empty);
        }
        file.budgets.sort_by_key(|&(offset, _)| offset);
        Ok(file.budgets.into_iter().map(|(_, budget)| budget).collect())
    }

    fn overall(metric: Metric, limit: u64) -> Self {
        let kind = if Kind::System.has(metric) {
            Kind::System
        } else {
            Kind::Queue
        };
        Self {
            kind: Some(kind),
            name: None,
            metric,
            limit,
        }
    }

    pub(super) fn may_limit(&self, kind: Kind) -> bool {
        self.kind.is_none_or(|own| own == kind) && kind.has(self.metric)
    }

    pub(super) fn limits_item_times(&self) -> bool {
        self.may_limit(Kind::Item) && self.metric.rank().is_some()
    }

    pub(super) fn applies_to(&self, kind: Kind, name: &str) -> bool {
        // PendSV is the kernel's work for the trace, and no interrupt of the application's.
        let is_general = (kind, name) != (Kind::Interrupt, "PendSV");
        self.may_limit(kind)
            && self
                .name
                .as_ref()
                .map_or(is_general, |own| is_named(name, own))
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of ", self.metric)?;
        let name = self.name.as_deref().map(crate::symbols::printable);
        match (self.kind, name) {
            (Some(Kind::System), _) | (None, None) => write!(f, "the firmware"),
            (Some(kind), None) => write!(f, "every {}", kind.name()),
            (Some(kind), Some(name)) => write!(f, "{} {name}", kind.name()),
            (None, Some(name)) => write!(f, "{name}"),
        }
    }
}

fn parse_limit(metric: Metric, text: &str) -> Result<u64, String> {
    match metric {
        Metric::Latency(_) | Metric::Duration(_) => parse_ns(text),
        Metric::Length => (text.trim().parse())
            .map_err(|_| format!("{text:?} is not a length; write a whole number of items")),
        Metric::Count(_) => (text.trim().parse())
            .map_err(|_| format!("{text:?} is not a count; write a whole number, such as 0")),
        Metric::Cpu => match parse_percent(text)? {
            // 0.5 may be meant as a half.
            percent if percent <= 1.0 && !text.contains('%') => Err(format!(
                "{text} could be a fraction or a percentage; write it with %, as \"25%\""
            )),
            percent @ ..=100.0 => Ok((percent * WHOLE_CPU as f64 / 100.0).round() as u64),
            _ => Err(format!(
                "{text:?} is more than the whole processor; write at most 100%"
            )),
        },
    }
}

struct File<'a> {
    text: &'a str,
    /// With their offsets in the text.
    budgets: Vec<(usize, Budget)>,
}

impl File<'_> {
    fn error(&self, value: &Spanned<DeValue<'_>>, message: String) -> BudgetError {
        let line = self.text[..value.span().start].matches('\n').count() + 1;
        BudgetError::Entry { line, message }
    }

    /// The text of a string or number.
    fn scalar(&self, value: &Spanned<DeValue<'_>>) -> String {
        match value.get_ref() {
            DeValue::String(text) => text.to_string(),
            _ => self.text[value.span()].replace(['_', '+'], ""),
        }
    }

    fn check_version(&self, version: &Spanned<DeValue<'_>>) -> Result<(), BudgetError> {
        match self.scalar(version).as_str() {
            VERSION => Ok(()),
            other => {
                let message = format!(
                    "version {other:?} is not {VERSION}, the one that this release reads; correct it, or update the tools"
                );
                Err(self.error(version, message))
            }
        }
    }

    fn read_section(
        &mut self,
        kind: Kind,
        name: Option<&str>,
        section: &Spanned<DeValue<'_>>,
    ) -> Result<(), BudgetError> {
        let DeValue::Table(table) = section.get_ref() else {
            let message = format!(
                "{0} must be a table for each name, such as [{0}.NAME]",
                kind.name()
            );
            return Err(self.error(section, message));
        };
        if table.is_empty() {
            let message = "this table holds no budget; add one, or remove the table".into();
            return Err(self.error(section, message));
        }
        for (key, value) in table {
            let key: &str = key.get_ref();
            if let DeValue::Table(_) = value.get_ref() {
                // `[item.DRIVER.rx_work]` nests, but is meant as one name.
                let path = name.map_or(key.into(), |outer| format!("{outer}.{key}"));
                self.read_section(kind, Some(&path), value)?;
                continue;
            }
            let (metric, limit) = self.read_limit(Some(kind), key, value)?;
            let name = name.filter(|&name| name != EVERY).map(str::to_owned);
            let budget = Budget {
                kind: Some(kind),
                name,
                metric,
                limit,
            };
            self.budgets.push((value.span().start, budget));
        }
        Ok(())
    }

    fn read_limit(
        &self,
        kind: Option<Kind>,
        key: &str,
        value: &Spanned<DeValue<'_>>,
    ) -> Result<(Metric, u64), BudgetError> {
        let allowed = || {
            (Metric::NAMED.into_iter()).filter(|named| kind.is_none_or(|kind| kind.has(named.1)))
        };
        let spelled = key.replace('-', "_");
        let Some((_, metric)) = allowed().find(|named| named.0.eq_ignore_ascii_case(&spelled))
        else {
            let names = allowed()
                .map(|named| named.0)
                .collect::<Vec<_>>()
                .join(", ");
            let message = match kind {
                Some(kind) => format!(
                    "{key:?} is no budget of any {}; choose from {names}",
                    kind.name()
                ),
                None => format!(
                    "{key:?} is neither a budget ({names}) nor a table of queue, item, thread, interrupt or partition"
                ),
            };
            return Err(self.error(value, message));
        };
        let limit = parse_limit(metric, &self.scalar(value));
        Ok((
            metric,
            limit.map_err(|cause| self.error(value, format!("{key}: {cause}")))?,
        ))
    }
}
