//! What the lints have found, with the evidence and the remedy.

use emb_decoder::lint::Finding;
use emb_decoder::symbols::printable;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::listing::{Column, Listing, Record};
use super::look::{ALARM, AMBER, BOLD, GREEN};
use super::text::{count, faint, timestamp};
use super::{Canvas, split};
use crate::app::{Cursor, Link};

const COLUMNS: &[Column] = &[
    Column::text("FINDING", 20),
    Column::name("SUBJECT", 24),
    Column::figure("TIMES"),
    Column::text("WHAT", 10).only_from(100),
];
const DETAIL_LINES: u16 = 12;

pub fn headline(finding: &Finding) -> Line<'static> {
    vec![
        Span::styled(format!("! {} ", finding.lint), ALARM),
        finding.message.clone().into(),
    ]
    .into()
}

pub fn draw(canvas: &mut Canvas<'_>, area: Rect, cursor: &mut Cursor) {
    let findings = canvas.state.findings();
    let link = |finding: &Finding| Link::Finding(finding.lint, finding.guilty);
    let records = findings.iter().map(|finding| Record {
        link: link(finding),
        cells: vec![
            Span::styled(finding.lint.name(), ALARM).into(),
            finding.subject.clone().into(),
            count(Some(finding.count)),
            finding.message.clone().into(),
        ],
    });
    let listing = Listing {
        columns: COLUMNS,
        records: records.collect(),
        empty: "Nothing has been found.".into(),
    };
    let (selected, rest) = canvas.table(area, DETAIL_LINES, listing, cursor);
    let mut rest = split(rest, 1)[1];
    let mut lines = Vec::new();
    if let Some(finding) = findings
        .iter()
        .find(|finding| Some(link(finding)) == selected)
    {
        rest = canvas.pane(rest, "Evidence");
        lines.push(Line::styled(finding.message.clone(), BOLD));
        lines.push(vec![Span::styled("Remedy: ", GREEN), finding.remedy.into()].into());
        lines.push(Line::default());
        lines.extend(finding.evidence.iter().map(|fact| {
            let time = fact.time_ns.map_or("?".into(), timestamp);
            let site = fact.site.as_ref().map(|site| format!(" at {site}"));
            Line::from(vec![
                faint(format!("{time}  ")),
                fact.text.clone().into(),
                faint(site.unwrap_or_default()),
            ])
        }));
        lines.push(Line::default());
    } else {
        rest = super::inset(rest);
    }
    let caveats = canvas.state.model().caveats().into_iter();
    lines.extend(caveats.map(|caveat| {
        vec![
            Span::styled("Note: ", AMBER),
            printable(&caveat).into_owned().into(),
        ]
        .into()
    }));
    canvas.paragraph(rest, lines);
}
