//! Writes requests. Element names are `'static` and every value is escaped, so text cannot become markup.

use std::fmt::Display;

use quick_xml::escape::escape;

use crate::error::NotSent;
use crate::ids::MoRef;

/// A run of sibling elements, in the order that they were added, which vCenter enforces.
#[derive(Clone, Default)]
pub struct Xml(String);

impl Xml {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn text(self, name: &'static str, value: impl Display) -> Self {
        self.element(name, None, &escape(value.to_string()))
    }

    pub fn optional(self, name: &'static str, value: Option<impl Display>) -> Self {
        self.each(value, |xml, value| xml.text(name, value))
    }

    /// A value of a field that takes any type.
    pub fn any_text(self, name: &'static str, value: &str) -> Self {
        self.element(name, Some(("xsi:type", "xsd:string")), &escape(value))
    }

    /// An id in the wrapper that CNS and the FCD manager put around one.
    pub fn id(self, name: &'static str, id: impl Display) -> Self {
        self.nest(name, Self::new().text("id", id))
    }

    pub fn reference(self, name: &'static str, object: &MoRef) -> Self {
        self.element(
            name,
            Some(("type", &object.kind)),
            &escape(object.id.as_str()),
        )
    }

    pub fn nest(self, name: &'static str, Self(fields): Self) -> Self {
        self.element(name, None, &fields)
    }

    /// An object whose type must be named, because the field also takes others.
    pub fn typed(self, name: &'static str, kind: &'static str, Self(fields): Self) -> Self {
        self.element(name, Some(("xsi:type", kind)), &fields)
    }

    pub fn each<T>(
        self,
        items: impl IntoIterator<Item = T>,
        add: impl FnMut(Self, T) -> Self,
    ) -> Self {
        items.into_iter().fold(self, add)
    }

    pub fn storage_policy(self, policy_id: Option<&str>) -> Self {
        self.each(policy_id, |xml, id| {
            xml.typed(
                "profile",
                "VirtualMachineDefinedProfileSpec",
                Self::new().text("profileId", id),
            )
        })
    }

    fn element(mut self, name: &str, attribute: Option<(&str, &str)>, content: &str) -> Self {
        self.0.extend(["<", name]);
        if let Some((key, value)) = attribute {
            self.0.extend([" ", key, "=\"", &escape(value), "\""]);
        }
        self.0.extend([">", content, "</", name, ">"]);
        self
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Service {
    Vim,
    /// Methods that vCenter serves but leaves out of its SDK.
    InternalVim,
    Cns,
    Policy,
}

impl Service {
    pub fn path(self) -> &'static str {
        match self {
            Self::Vim | Self::InternalVim => "/sdk",
            Self::Cns => "/vsanHealth",
            Self::Policy => "/pbm",
        }
    }

    fn namespace(self) -> &'static str {
        match self {
            Self::Vim => "urn:vim25",
            Self::InternalVim => "urn:internalvim25",
            Self::Cns => "urn:vsan",
            Self::Policy => "urn:pbm",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Read,
    Write,
}

/// One method call. It has no `Debug`, because a login holds the password.
pub(crate) struct Request {
    pub service: Service,
    pub effect: Effect,
    pub method: &'static str,
    arguments: Xml,
}

impl Request {
    pub fn new(
        service: Service,
        effect: Effect,
        method: &'static str,
        this: &MoRef,
        Xml(rest): Xml,
    ) -> Self {
        let mut arguments = Xml::new().reference("_this", this);
        arguments.0.push_str(&rest);
        Self {
            service,
            effect,
            method,
            arguments,
        }
    }

    pub fn read(method: &'static str, this: &MoRef, arguments: Xml) -> Self {
        Self::new(Service::Vim, Effect::Read, method, this, arguments)
    }

    pub fn write(method: &'static str, this: &MoRef, arguments: Xml) -> Self {
        Self::new(Service::Vim, Effect::Write, method, this, arguments)
    }

    /// `session` goes into the header, for a service that does not read the HTTP cookie.
    pub fn envelope(&self, session: Option<&str>) -> Result<String, NotSent> {
        let Self {
            method,
            arguments: Xml(arguments),
            ..
        } = self;
        if arguments.contains(|c| matches!(c, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}')) {
            return Err(NotSent::Unprepared(format!("a value for {method} has a control character, which XML cannot carry")));
        }
        let namespace = self.service.namespace();
        let Xml(header) = Xml::new().each(session, |xml, id| {
            xml.nest("soapenv:Header", Xml::new().text("vcSessionCookie", id))
        });
        Ok(format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\
             <soapenv:Envelope xmlns:soapenv=\"http://schemas.xmlsoap.org/soap/envelope/\" \
             xmlns:xsd=\"http://www.w3.org/2001/XMLSchema\" xmlns:xsi=\"http://www.w3.org/2001/XMLSchema-instance\">\
             {header}<soapenv:Body><{method} xmlns=\"{namespace}\">{arguments}</{method}></soapenv:Body></soapenv:Envelope>"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::soap::Fragment;

    #[test]
    fn text_arrives_unchanged() {
        let text = " </name><deleteDisk>true & \"x\" 'y' ]]> データ\r\n\t";
        let this = MoRef::new("a\"b", "<c>");
        let envelope = Request::read("M", &this, Xml::new().text("name", text))
            .envelope(None)
            .unwrap();
        let envelope = Fragment::parse(&envelope).unwrap();
        let call = envelope
            .element()
            .child("Body")
            .unwrap()
            .child("M")
            .unwrap();
        assert_eq!(call.reference("_this"), Some(this));
        assert_eq!(call.text_of("name"), Some(text));
        assert_eq!(call.elements().count(), 2);
    }

    #[test]
    fn a_character_that_xml_lacks_is_refused_without_showing_the_value() {
        let request = Request::read(
            "Login",
            &MoRef::default(),
            Xml::new().text("password", "hunter\u{1}2"),
        );
        let message = request.envelope(None).unwrap_err().to_string();
        assert!(
            message.contains("control character") && !message.contains("hunter"),
            "{message}"
        );
    }
}
