//! The manual's pages, taken apart.

use std::path::PathBuf;

use emb_board::repository;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::shell::source_files;

#[derive(Default)]
pub struct Page {
    /// From the root of the source tree.
    pub path: PathBuf,
    /// Each code block's language and text.
    pub blocks: Vec<(String, String)>,
    /// Code in running text and in tables.
    pub spans: Vec<String>,
    pub links: Vec<String>,
    /// What follows `#` in a link to each heading.
    pub anchors: Vec<String>,
}

impl Page {
    pub fn all() -> Vec<Self> {
        let pages = source_files().filter(|path| path.extension().is_some_and(|end| end == "md"));
        pages.map(Self::open).collect()
    }

    pub fn open(path: impl Into<PathBuf>) -> Self {
        let mut page = Self {
            path: path.into(),
            ..Self::default()
        };
        let source = std::fs::read_to_string(repository().join(&page.path)).unwrap();
        let (mut language, mut text) = (String::new(), String::new());
        for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(name))) => {
                    (language, text) = (name.to_string(), String::new());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string());
                }
                Event::Text(more) => text += &more,
                Event::Code(span) => {
                    text += &span;
                    page.spans.push(span.to_string());
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.push((language.clone(), text.clone())),
                Event::End(TagEnd::Heading(_)) => {
                    text.retain(|letter| letter.is_alphanumeric() || " -_".contains(letter));
                    page.anchors.push(text.to_lowercase().replace(' ', "-"));
                }
                _ => {}
            }
        }
        page
    }

    /// The text of the code blocks in `language`.
    pub fn blocks_in(&self, language: &str) -> Vec<&str> {
        let blocks = self.blocks.iter().filter(|(name, _)| name == language);
        blocks.map(|(_, text)| text.as_str()).collect()
    }

    /// The one code block that has `text`.
    #[track_caller]
    pub fn block_with(&self, text: &str) -> &str {
        let mut blocks = self.blocks.iter().filter(|(_, all)| all.contains(text));
        match (blocks.next(), blocks.next()) {
            (Some((_, block)), None) => block,
            _ => panic!("{} needs one block with {text:?}", self.path.display()),
        }
    }
}
