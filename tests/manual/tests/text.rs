//! What can be checked in the manual without running it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use emb_board::repository;

use crate::page::Page;
use crate::shell::{Shell, TOOLS, source_files};

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.path.clone(),
                _ => page.path.with_file_name(file),
            };
            let has_anchor = || Page::open(&target).anchors.contains(&anchor.into());
            if !(repository().join(&target).exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let links = Page::open("README.md").links;
    let unlisted: Vec<_> = (source_files().filter(|file| file.starts_with("docs")))
        .filter(|file| file.extension().is_some_and(|end| end == "md"))
        .filter(|file| !links.iter().any(|link| Path::new(link) == file))
        .collect();
    assert!(unlisted.is_empty(), "{unlisted:#?}");
}

/// `tests/run` compiles every Rust file. `kernel/examples/manual` has the snippets with no other home.
#[test]
fn every_rust_snippet_quotes_code_that_is_compiled() {
    let bare = |code: &str| -> String {
        let lines = code.lines().map(|line| line.split("//").next().unwrap());
        lines.flat_map(str::split_whitespace).collect()
    };
    let sources: Vec<_> = source_files()
        .filter(|file| file.extension().is_some_and(|end| end == "rs"))
        .map(|file| bare(&std::fs::read_to_string(repository().join(file)).unwrap()))
        .collect();
    let mut uncompiled = String::new();
    for page in Page::all() {
        for block in page.blocks_in("rust") {
            // A snippet may leave something out at a blank line.
            let parts: Vec<_> = block.split("\n\n").map(bare).collect();
            if !(sources.iter()).any(|source| parts.iter().all(|part| source.contains(part))) {
                uncompiled += &format!("{}:\n{block}\n", page.path.display());
            }
        }
    }
    assert!(
        uncompiled.is_empty(),
        "no Rust file has these:\n{uncompiled}"
    );
}

#[test]
fn commands_in_running_text_have_real_options() {
    let (shell, mut helps) = (Shell::new(), BTreeMap::new());
    for page in Page::all() {
        for span in &page.spans {
            let words: Vec<_> = span.split([' ', '[', ']', '=']).collect();
            let command = match words[..] {
                ["embtop", ..] => "embtop".into(),
                [tool, next, ..] if TOOLS.contains(&tool) && !next.starts_with('-') => {
                    format!("{tool} {next}")
                }
                _ => continue,
            };
            let help = (helps.entry(command))
                .or_insert_with_key(|command| shell.output(&format!("{command} --help")));
            for option in words.iter().filter(|word| word.starts_with("--")) {
                assert!(
                    help.split_whitespace().any(|word| word == *option),
                    "{}: `{span}` has no {option}",
                    page.path.display()
                );
            }
        }
    }
    assert!(helps.len() > TOOLS.len());
}

#[test]
fn every_option_and_build_setting_is_in_the_manual() {
    let words = |text: &str| -> BTreeSet<String> {
        let words = text.split(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter));
        words.map(str::to_owned).collect()
    };
    let manual: String = (source_files().filter(|file| file.starts_with("docs")))
        .map(|file| std::fs::read_to_string(repository().join(file)).unwrap())
        .collect();
    // The completion scripts have every option of every subcommand.
    let offered = Shell::new().export("EMB", repository()).output(
        r#"for tool in embtop embtrace embdbg; do $tool --completions elvish; done
        grep -o '"EMB_[A-Z_]*"' "$EMB/kernel/build.rs""#,
    );
    let (offered, manual) = (words(&offered), words(&manual));
    assert!(offered.contains("--max-latency") && offered.contains("EMB_PROFILE"));
    let missing: Vec<_> = (offered.difference(&manual))
        .filter(|word| word.starts_with("--") || word.starts_with("EMB_"))
        .collect();
    assert!(missing.is_empty(), "{missing:#?}");
}
