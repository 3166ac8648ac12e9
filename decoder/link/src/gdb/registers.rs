//! Register numbers, which differ between servers and so are read from the target description.

use std::ops::Range;

use super::GdbError;

/// Descriptions include one another no deeper than this.
const MAX_INCLUDE_DEPTH: u32 = 4;
/// No Arm register is wider.
const MAX_REGISTER_BITS: usize = 128;

/// One register of the target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Register {
    /// In lower case, with `sp`, `lr`, `pc` and `xpsr` for their other spellings.
    pub name: String,
    /// Its number in `p` and `P` packets.
    pub number: u64,
    /// Its width in bytes.
    pub size: usize,
}

/// A server's registers, in the order of a `g` packet.
#[derive(Clone, Debug, Default)]
pub struct RegisterMap(Vec<Register>);

impl RegisterMap {
    /// Builds the map from `target.xml`. `fetch` gives a document by name, if the server has it.
    pub(crate) fn from_description(
        fetch: &mut dyn FnMut(&str) -> Result<Option<String>, GdbError>,
    ) -> Result<Self, GdbError> {
        let mut map = Self::default();
        map.include("target.xml", fetch, 0)?;
        if map.0.is_empty() {
            // GDB's built-in Arm numbering, in which eight obsolete 12-byte registers follow the pc.
            (0..16).for_each(|n| map.push(&format!("r{n}"), None, 4));
            (0..8).for_each(|n| map.push(&format!("f{n}"), None, 12));
            ["fps", "xpsr"]
                .iter()
                .for_each(|name| map.push(name, None, 4));
        }
        map.0.sort_by_key(|register| register.number);
        Ok(map)
    }

    fn include(
        &mut self,
        document: &str,
        fetch: &mut dyn FnMut(&str) -> Result<Option<String>, GdbError>,
        depth: u32,
    ) -> Result<(), GdbError> {
        // Servers send documents that strict XML parsers refuse, with undeclared `xi:` prefixes.
        for tag in fetch(document)?.unwrap_or_default().split('<') {
            let tag = tag.split('>').next().unwrap_or_default();
            let number = |name| attribute(tag, name)?.parse::<usize>().ok();
            match tag.split_whitespace().next() {
                Some("reg") => {
                    let bits = number("bitsize").filter(|&bits| bits <= MAX_REGISTER_BITS);
                    let (Some(name), Some(bits)) = (attribute(tag, "name"), bits) else {
                        return Err(GdbError::Protocol("its target is not an Arm core"));
                    };
                    self.push(name, number("regnum").map(|n| n as u64), bits.div_ceil(8));
                }
                Some("xi:include") if depth < MAX_INCLUDE_DEPTH => {
                    if let Some(inner) = attribute(tag, "href") {
                        self.include(inner, fetch, depth + 1)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn push(&mut self, name: &str, number: Option<u64>, size: usize) {
        let name = name.to_ascii_lowercase();
        let name = match name.as_str() {
            "r13" => "sp",
            "r14" => "lr",
            "r15" => "pc",
            "cpsr" => "xpsr",
            other => other,
        };
        let next = (self.0.last()).map_or(0, |last| last.number.saturating_add(1));
        self.0.push(Register {
            name: name.to_owned(),
            number: number.unwrap_or(next),
            size,
        });
    }

    /// Every register, with the hex digits that it takes up in a `g` packet.
    pub fn iter(&self) -> impl Iterator<Item = (&Register, Range<usize>)> {
        self.0.iter().scan(0, |end, register| {
            let start = std::mem::replace(end, *end + 2 * register.size);
            Some((register, start..*end))
        })
    }
}

fn attribute<'a>(tag: &'a str, name: &str) -> Option<&'a str> {
    let mut pieces = tag.split(['"', '\'']);
    while let (Some(key), Some(value)) = (pieces.next(), pieces.next()) {
        let key = key.trim_end().trim_end_matches('=');
        if key.split_whitespace().last() == Some(name) {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_continue_across_documents_and_from_explicit_ones() {
        let map = RegisterMap::from_description(&mut |name| {
            Ok(Some(String::from(match name {
                "target.xml" => r#"<target><xi:include href="a.xml"/><reg name="d0" bitsize="64"/>"#,
                _ => "<reg name='R13' bitsize='32'/><reg regnum=\"25\"\n name=\"xPSR\" bitsize=\"32\"/>",
            })))
        })
        .unwrap();
        let found: Vec<_> = (map.iter().map(|(r, digits)| (&*r.name, r.number, digits))).collect();
        assert_eq!(
            found,
            [("sp", 0, 0..8), ("xpsr", 25, 8..16), ("d0", 26, 16..32)]
        );
    }
}
