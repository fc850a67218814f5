//! A reply as a tree of elements, read by name so that unknown and reordered fields do no harm.
//!
//! A page of volumes has some 50,000 elements, so the tree is two flat buffers and not an allocation per node.
//!
//! quick-xml does the parsing. roxmltree 0.21 would give a tree too, but has no limit on depth, takes twice the
//! memory for a page, and spends seconds on one element with 60,000 attributes, which it compares pairwise.

use std::iter;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use crate::error::{Error, Result, one_line};
use crate::ids::MoRef;

/// Far deeper than a chain of 255 deltas, and shallow enough for readers that recurse.
const MAX_DEPTH: usize = 300;
const MAX_ELEMENTS: usize = 2_000_000;

struct Document {
    strings: String,
    /// In document order, so a node's descendants follow it directly.
    nodes: Vec<Node>,
}

struct Node {
    name: Span,
    kind: Span,
    text: Span,
    /// The index just past the last descendant.
    end: u32,
}

/// A part of [`Document::strings`]. Half the size of a `Range<usize>`, which a page of volumes notices.
type Span = Range<u32>;

/// Loses nothing, since a document is refused unless its length fits.
fn narrow(position: usize) -> u32 {
    u32::try_from(position).unwrap_or(u32::MAX)
}

#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("it is not well-formed XML")]
    Syntax,
    #[error("it ends early")]
    Truncated,
    #[error("it nests deeper than {MAX_DEPTH} elements")]
    TooDeep,
    #[error("it has more than {MAX_ELEMENTS} elements")]
    TooLarge,
}

impl Document {
    fn parse(xml: &str) -> Result<Self, Malformed> {
        let mut reader = Reader::from_str(xml);
        reader.config_mut().expand_empty_elements = true;
        u32::try_from(xml.len()).map_err(|_| Malformed::TooLarge)?;
        // Sized in advance, since growing by doubling would hold both buffers twice.
        let mut document = Self {
            strings: String::with_capacity(xml.len() / 3 * 2),
            nodes: Vec::with_capacity((xml.matches('<').count() / 2 + 1).min(MAX_ELEMENTS)),
        };
        let mut open = Vec::new();
        loop {
            match reader.read_event().map_err(|_| Malformed::Syntax)? {
                Event::Start(_) if open.len() == MAX_DEPTH => return Err(Malformed::TooDeep),
                Event::Start(_) if document.nodes.len() == MAX_ELEMENTS => {
                    return Err(Malformed::TooLarge);
                }
                Event::Start(tag) => open.push(document.open(&tag)?),
                Event::End(_) => {
                    let closed = open.pop().ok_or(Malformed::Syntax)?;
                    document.nodes[closed].end = narrow(document.nodes.len());
                    if open.is_empty() {
                        return Ok(document);
                    }
                }
                Event::Text(text) => document.append(&text.xml10_content()),
                Event::CData(text) => document.append(&text.xml10_content()),
                Event::GeneralRef(entity) => document.append(resolve(&entity, &mut [0; 4])?),
                Event::DocType(_) => return Err(Malformed::Syntax),
                Event::Eof => return Err(Malformed::Truncated),
                _ => {}
            }
        }
    }

    fn open(&mut self, tag: &BytesStart<'_>) -> Result<usize, Malformed> {
        let name = self.store(tag.local_name().into_inner());
        let mut kind = 0..0;
        for attribute in tag.attributes().with_checks(false) {
            let attribute = attribute.map_err(|_| Malformed::Syntax)?;
            // Servers differ in their prefix for `xsi:type`. A reference's plain `type` says more, so it wins.
            let (key, prefix) = attribute.key.decompose();
            if key.into_inner() == "type" && (prefix.is_none() || kind.is_empty()) {
                let value = attribute
                    .normalized_value(XmlVersion::Implicit1_0)
                    .map_err(|_| Malformed::Syntax)?;
                kind = self.store(value.rsplit(':').next().unwrap_or_default());
            }
        }
        let text = self.store("");
        self.nodes.push(Node {
            name,
            kind,
            text,
            end: 0,
        });
        Ok(self.nodes.len() - 1)
    }

    /// Adds to the newest element if it is still open. Any other text is only the space between elements.
    fn append(&mut self, text: &str) {
        if let Some(node) = self.nodes.last_mut().filter(|node| node.end == 0) {
            self.strings.push_str(text);
            node.text.end = narrow(self.strings.len());
        }
    }

    fn store(&mut self, text: &str) -> Span {
        let start = narrow(self.strings.len());
        self.strings.push_str(text);
        start..narrow(self.strings.len())
    }
}

fn resolve<'a>(entity: &BytesRef<'_>, buffer: &'a mut [u8; 4]) -> Result<&'a str, Malformed> {
    match entity.resolve_char_ref().map_err(|_| Malformed::Syntax)? {
        Some(character) => Ok(character.encode_utf8(buffer)),
        None => resolve_xml_entity(entity).ok_or(Malformed::Syntax),
    }
}

/// An element that keeps its document alive.
#[derive(Clone)]
pub struct Fragment {
    document: Arc<Document>,
    index: usize,
}

impl Fragment {
    pub fn parse(xml: &str) -> Result<Self, Malformed> {
        Ok(Self {
            document: Arc::new(Document::parse(xml)?),
            index: 0,
        })
    }

    pub fn element(&self) -> Element<'_> {
        Element {
            document: &self.document,
            index: self.index,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Element<'a> {
    document: &'a Arc<Document>,
    index: usize,
}

impl<'a> Element<'a> {
    pub fn to_fragment(self) -> Fragment {
        Fragment {
            document: Arc::clone(self.document),
            index: self.index,
        }
    }

    pub fn name(self) -> &'a str {
        self.slice(&self.node().name)
    }

    /// The type of the value, or of the object that it refers to, where the server names one.
    pub fn kind(self) -> Option<&'a str> {
        Some(self.slice(&self.node().kind)).filter(|kind| !kind.is_empty())
    }

    pub fn text(self) -> &'a str {
        self.slice(&self.node().text)
    }

    pub fn as_reference(self) -> Option<MoRef> {
        self.kind()
            .filter(|_| !self.text().is_empty())
            .map(|kind| MoRef::new(kind, self.text()))
    }

    pub fn elements(self) -> impl Iterator<Item = Self> {
        let at = move |index| (index < self.node().end as usize).then_some(Self { index, ..self });
        iter::successors(at(self.index + 1), move |sibling| {
            at(sibling.node().end as usize)
        })
    }

    pub fn children(self, name: &'static str) -> impl Iterator<Item = Self> {
        self.elements().filter(move |child| child.name() == name)
    }

    pub fn child(self, name: &'static str) -> Option<Self> {
        self.children(name).next()
    }

    pub fn require(self, name: &'static str) -> Result<Self> {
        self.child(name).ok_or_else(|| self.lacks(name))
    }

    pub fn lacks(self, name: &str) -> Error {
        Error::unusable(format!(
            "{} has no {name}",
            one_line(self.kind().unwrap_or(self.name()))
        ))
    }

    /// A field's text. An empty field counts as unset, since servers write it either way.
    pub fn text_of(self, name: &'static str) -> Option<&'a str> {
        self.child(name)
            .map(Self::text)
            .filter(|text| !text.is_empty())
    }

    pub fn string(self, name: &'static str) -> Option<String> {
        self.text_of(name).map(str::to_owned)
    }

    pub fn is_true(self) -> bool {
        matches!(self.text(), "true" | "1")
    }

    pub fn reference(self, name: &'static str) -> Option<MoRef> {
        self.child(name).and_then(Self::as_reference)
    }

    /// An id in the wrapper that CNS and the FCD manager put around one.
    pub fn id<T: From<&'a str>>(self, name: &'static str) -> Option<T> {
        self.child(name)?.text_of("id").map(T::from)
    }

    /// A field that may be unset, but must be well-formed if it is set.
    pub fn parsed<T: FromStr>(self, name: &'static str) -> Result<Option<T>> {
        let unreadable =
            |text| Error::unusable(format!("{:?} is not a valid {name}", one_line(text)));
        self.text_of(name)
            .map(|text| text.parse().map_err(|_| unreadable(text)))
            .transpose()
    }

    pub fn required<T: FromStr>(self, name: &'static str) -> Result<T> {
        self.parsed(name)?.ok_or_else(|| self.lacks(name))
    }

    fn node(self) -> &'a Node {
        &self.document.nodes[self.index]
    }

    fn slice(self, span: &Span) -> &'a str {
        &self.document.strings[span.start as usize..span.end as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_found_whatever_their_prefix_order_or_neighbours() {
        let reply = Fragment::parse(
            r#"<?xml version="1.0"?>
            <s:a _x:type="vim25:T">
              <new><b>hidden</b></new> <b>1 &lt; &#x32;<![CDATA[ <3]]></b> <b/>
              <vm xsi:type="ManagedObjectReference" type="VirtualMachine">vm-1</vm>
              <vm type="VirtualMachine" xsi:type="ManagedObjectReference">vm-1</vm>
            </s:a>"#,
        )
        .unwrap();
        let root = reply.element();
        assert_eq!((root.name(), root.kind()), ("a", Some("T")));
        assert_eq!(
            root.children("b").map(Element::text).collect::<Vec<_>>(),
            ["1 < 2 <3", ""]
        );
        let references: Vec<_> = root
            .children("vm")
            .filter_map(Element::as_reference)
            .collect();
        assert_eq!(references, [MoRef::vm("vm-1"), MoRef::vm("vm-1")]);
    }

    #[test]
    fn a_damaged_reply_is_never_read_as_a_shorter_one() {
        let deep = "<a>".repeat(MAX_DEPTH + 1);
        let cases = [
            ("", "it ends early"),
            ("<a><b>1</b>", "it ends early"),
            ("<a><b></a>", "it is not well-formed XML"),
            ("<a>&nbsp;</a>", "it is not well-formed XML"),
            (
                "<!DOCTYPE a [<!ENTITY b 'c'>]><a>&b;</a>",
                "it is not well-formed XML",
            ),
            (&deep, "it nests deeper than 300 elements"),
        ];
        for (xml, reason) in cases {
            assert_eq!(
                Fragment::parse(xml).err().unwrap().to_string(),
                reason,
                "{xml}"
            );
        }
    }
}
