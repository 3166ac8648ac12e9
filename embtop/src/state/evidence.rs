//! A place in the trace that the timeline can be sent to.

use emb_decoder::lint::{Finding, Subject};
use emb_decoder::model::{Context, Model, Moment};
use emb_decoder::units::Ns;

use super::Start;

#[derive(Clone)]
pub struct Evidence {
    pub title: String,
    pub subject: Context,
    /// Where it ends.
    pub at: Moment,
    /// How long it is.
    pub ns: u64,
}

impl Evidence {
    pub fn at(at: Moment, subject: Context) -> Self {
        Self {
            title: format!("Around {at}"),
            subject,
            at,
            ns: 0,
        }
    }

    pub fn of_start(model: &Model, Start { item, at, latency }: Start) -> Self {
        Self {
            title: format!("{} waited {}", model[item].name, Ns(latency)),
            subject: Context::Item(item),
            at,
            ns: latency,
        }
    }

    pub fn of_finding(finding: &Finding) -> Self {
        let times = || finding.evidence.iter().filter_map(|fact| fact.time_ns);
        let last = times()
            .max()
            .unwrap_or(finding.time_ns)
            .min(finding.time_ns);
        Self {
            title: format!("{}: {}", finding.lint, finding.subject),
            subject: match finding.guilty {
                Subject::Code(context) => context,
                Subject::Bit(thread, _) => Context::Thread(thread),
                Subject::Trace | Subject::Object(_) | Subject::Partition(_) => Context::Unknown,
            },
            at: Moment {
                boot: finding.boot,
                time_ns: last,
            },
            ns: last.saturating_sub(times().min().unwrap_or(last)),
        }
    }
}
