//! Reads properties of many objects in one request, keeping "gone", "unset" and "unreadable" apart.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::connection::Connection;
use crate::error::{Error, Result};
use crate::fault::FaultKind;
use crate::ids::MoRef;
use crate::soap::{Element, Fragment, Request, Xml, missing_faults};

const RETRIEVE: &str = "RetrievePropertiesEx";

/// The properties to read, by type of object.
pub(crate) type Wanted<'a> = &'a [(&'static str, &'static [&'static str])];

/// Also reads the objects that a property of this type refers to.
pub(crate) struct Follow {
    pub kind: &'static str,
    pub property: &'static str,
    /// Whether every `Follow` applies again to the objects reached.
    pub recurse: bool,
}

#[derive(Default)]
pub(crate) struct Objects {
    found: HashMap<MoRef, Fragment>,
    gone: HashSet<MoRef>,
}

/// An object whose every wanted property could be read, so that an absent one is unset.
#[derive(Clone, Copy)]
pub(crate) struct Object<'a>(Element<'a>);

impl Objects {
    /// Takes in one page of a reply.
    pub fn add(&mut self, page: Element<'_>) {
        let contents = page.children("objects");
        self.found.extend(
            contents.filter_map(|content| Some((content.reference("obj")?, content.to_fragment()))),
        );
    }

    /// `None` only if vCenter said that the object does not exist.
    pub fn get(&self, object: &MoRef) -> Result<Option<Object<'_>>> {
        match self.reached(object)? {
            None if !self.gone.contains(object) => {
                Err(Error::unusable(format!("it leaves out {object}")))
            }
            found => Ok(found),
        }
    }

    /// An object that was reached by a [`Follow`], if it was.
    pub fn reached(&self, object: &MoRef) -> Result<Option<Object<'_>>> {
        self.found
            .get(object)
            .map(|content| Object::new(content.element()))
            .transpose()
    }

    pub fn of_kind(&self, kind: &'static str) -> impl Iterator<Item = &MoRef> {
        self.found.keys().filter(move |object| object.kind == kind)
    }
}

impl<'a> Object<'a> {
    fn new(content: Element<'a>) -> Result<Self> {
        if content.child("missingSet").is_none() {
            return Ok(Self(content));
        }
        Err(missing_faults(RETRIEVE, content)
            .next()
            .map_or_else(|| content.lacks("readable properties"), Error::from))
    }

    pub fn get(self, path: &str) -> Option<Element<'a>> {
        self.0
            .children("propSet")
            .find(|property| property.text_of("name") == Some(path))?
            .child("val")
    }

    pub fn text(self, path: &str) -> Option<&'a str> {
        self.get(path)
            .map(Element::text)
            .filter(|text| !text.is_empty())
    }

    pub fn is_true(self, path: &str) -> bool {
        self.get(path).is_some_and(Element::is_true)
    }

    /// The items of an array. An empty one is unset.
    pub fn items(self, path: &str) -> impl Iterator<Item = Element<'a>> + use<'a> {
        self.get(path).into_iter().flat_map(Element::elements)
    }

    pub fn references(self, path: &str) -> Vec<MoRef> {
        self.items(path).filter_map(Element::as_reference).collect()
    }
}

impl Connection {
    pub async fn retrieve(
        self: &Arc<Self>,
        roots: &[MoRef],
        wanted: Wanted<'_>,
        follow: &[Follow],
    ) -> Result<Objects> {
        let collector = self.session().await?.managers.properties.clone();
        let mut objects = Objects::default();
        // One deleted object fails the whole request, and is named in the fault. vCenter could be asked to pass
        // over such objects, but then silence would have to be read as absence.
        let mut page = loop {
            let remaining: Vec<_> = roots
                .iter()
                .filter(|root| !objects.gone.contains(root))
                .collect();
            if remaining.is_empty() {
                return Ok(objects);
            }
            let arguments = Xml::new()
                .nest("specSet", filter(&remaining, wanted, follow))
                .nest("options", Xml::new());
            match self
                .call(&Request::read(RETRIEVE, &collector, arguments))
                .await
            {
                Ok(page) => break page,
                Err(error) => match error.fault().map(|fault| &fault.kind) {
                    Some(FaultKind::ManagedObjectNotFound(object))
                        if remaining.contains(&object) =>
                    {
                        objects.gone.insert(object.clone());
                    }
                    _ => return Err(error),
                },
            }
        };
        while let Some(result) = page.element().child("returnval") {
            objects.add(result);
            let Some(token) = result.text_of("token") else {
                break;
            };
            let next = Request::read(
                "ContinueRetrievePropertiesEx",
                &collector,
                Xml::new().text("token", token),
            );
            page = self.call(&next).await?;
        }
        Ok(objects)
    }
}

pub(crate) fn filter(roots: &[&MoRef], wanted: Wanted<'_>, follow: &[Follow]) -> Xml {
    let traversal = |step: &Follow| {
        let again = if step.recurse { follow } else { &[] };
        Xml::new()
            .text("name", step.property)
            .text("type", step.kind)
            .text("path", step.property)
            .text("skip", false)
            .each(again, |xml, next| {
                xml.typed(
                    "selectSet",
                    "SelectionSpec",
                    Xml::new().text("name", next.property),
                )
            })
    };
    Xml::new()
        .each(wanted, |xml, (kind, paths)| {
            xml.nest(
                "propSet",
                Xml::new()
                    .text("type", kind)
                    .each(*paths, |xml, path| xml.text("pathSet", path)),
            )
        })
        .each(roots, |xml, root| {
            let start = Xml::new().reference("obj", root).text("skip", false);
            xml.nest(
                "objectSet",
                start.each(follow, |xml, step| {
                    xml.typed("selectSet", "TraversalSpec", traversal(step))
                }),
            )
        })
}

#[cfg(test)]
impl Objects {
    /// The objects of a reply, given as their `objects` elements.
    pub fn parse(xml: &str) -> Self {
        let reply = Fragment::parse(&format!("<returnval>{xml}</returnval>")).unwrap();
        let mut objects = Self::default();
        objects.add(reply.element());
        objects
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unreadable_or_unmentioned_object_is_not_an_absent_one() {
        let objects = Objects::parse(
            r#"<objects><obj type="VirtualMachine">vm-1</obj>
                 <missingSet><path>snapshot</path><fault><fault xsi:type="NoPermission"/></fault></missingSet>
               </objects>"#,
        );
        assert!(
            objects
                .get(&MoRef::vm("vm-1"))
                .err()
                .unwrap()
                .is(&FaultKind::NoPermission)
        );
        assert_eq!(
            objects.get(&MoRef::vm("vm-2")).err(),
            Some(Error::unusable("it leaves out VirtualMachine:vm-2"))
        );
    }
}
