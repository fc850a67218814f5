//! Reads a fault from a reply.

use super::Element;
use crate::error::one_line;
use crate::fault::{Fault, FaultKind, MAX_SHOWN};

impl Fault {
    /// Reads the `Fault` element of a SOAP body.
    pub fn from_soap(method: &'static str, soap: Element<'_>) -> Self {
        let detail = soap
            .child("detail")
            .and_then(|detail| detail.elements().next());
        Self::read(method, detail, soap.text_of("faultstring"))
    }

    /// Reads a `LocalizedMethodFault`, the form that a fault has inside a reply.
    pub fn from_localized(method: &'static str, localized: Element<'_>) -> Self {
        Self::read(
            method,
            localized.child("fault"),
            localized.text_of("localizedMessage"),
        )
    }

    fn read(method: &'static str, fault: Option<Element<'_>>, message: Option<&str>) -> Self {
        let Some(fault) = fault else {
            let message = one_line(message.unwrap_or_default());
            return Self {
                method,
                name: "an unnamed fault".to_owned(),
                message,
                ..Self::default()
            };
        };
        // The vSAN service qualifies some names, as in `vim.fault.NotFound`.
        let name = fault
            .kind()
            .unwrap_or(fault.name())
            .rsplit('.')
            .next()
            .unwrap_or_default();
        let mut sentences = message.into_iter().collect::<Vec<_>>();
        let details = fault
            .children("faultMessage")
            .filter_map(|note| note.text_of("message"))
            .take(MAX_SHOWN);
        let privileges = fault
            .children("missingPrivileges")
            .flat_map(|entity| entity.children("privilegeIds"))
            .map(Element::text)
            .take(MAX_SHOWN);
        for detail in fault
            .text_of("reason")
            .into_iter()
            .chain(fault.text_of("privilegeId"))
            .chain(privileges)
            .chain(details)
        {
            if !sentences.iter().any(|sentence| sentence.contains(detail)) {
                sentences.push(detail);
            }
        }
        Self {
            method,
            kind: kind(name, fault),
            name: one_line(name),
            message: one_line(&sentences.join(" ")),
            cause: fault
                .child("faultCause")
                .map(|cause| Box::new(Self::from_localized(method, cause))),
            operation_id: None,
        }
    }
}

/// A reply names only the most specific type, so the subtypes that our calls can meet are listed with their parents.
fn kind(name: &str, fault: Element<'_>) -> FaultKind {
    let with_data = |kind: Option<FaultKind>| kind.unwrap_or(FaultKind::Other);
    match name {
        "CnsAlreadyRegisteredFault" | "CnsVolumeAlreadyExistsFault" => {
            with_data(fault.id("volumeId").map(FaultKind::AlreadyRegistered))
        }
        "CnsSnapshotCreatedFault" => {
            FaultKind::SnapshotCreated(fault.id("SnapshotId").unwrap_or_default())
        }
        "ManagedObjectNotFound" => {
            with_data(fault.reference("obj").map(FaultKind::ManagedObjectNotFound))
        }
        "InvalidArgument" => {
            FaultKind::InvalidArgument(fault.string("invalidProperty").unwrap_or_default())
        }
        "AlreadyExists" => with_data(fault.string("name").map(FaultKind::AlreadyExists)),
        "CnsNotRegisteredFault" => FaultKind::NotRegistered,
        "CnsSnapshotNotFoundFault" => FaultKind::SnapshotNotFound,
        "CnsVolumeNotFoundFault" => FaultKind::VolumeNotFound,
        "ConcurrentAccess" => FaultKind::ConcurrentAccess,
        "FileLocked" => FaultKind::FileLocked,
        "FileNotFound" => FaultKind::FileNotFound,
        "HostCommunication" | "HostNotConnected" | "HostNotReachable" | "RequestCanceled"
        | "Timedout" => FaultKind::Interrupted,
        "InvalidClientCertificate" | "InvalidLogin" | "PasswordExpired" => FaultKind::InvalidLogin,
        "InvalidPowerState" | "InvalidState" => FaultKind::InvalidState,
        "InvalidRequest" | "InvalidType" | "MethodNotFound" => FaultKind::MethodUnknown,
        "NoPermission" => FaultKind::NoPermission,
        "NotAuthenticated" => FaultKind::NotAuthenticated,
        "NotFound" => FaultKind::NotFound,
        "NotSupported" => FaultKind::NotSupported,
        "ResourceInUse" => FaultKind::ResourceInUse,
        "TaskInProgress" => FaultKind::TaskInProgress,
        _ => FaultKind::Other,
    }
}

/// Why properties of one object in a reply could not be read.
pub(crate) fn missing_faults(
    method: &'static str,
    content: Element<'_>,
) -> impl Iterator<Item = Fault> {
    let faults = content
        .children("missingSet")
        .filter_map(|missing| missing.child("fault"));
    faults.map(move |fault| Fault::from_localized(method, fault))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::soap::Fragment;
    use crate::{Error, Unknown};

    fn localized(xml: &str) -> Fault {
        let error = Fragment::parse(&format!("<error>{xml}</error>")).unwrap();
        Fault::from_localized("CnsAttachVolume", error.element())
    }

    #[test]
    fn a_wrapped_cause_is_found_and_shown_on_one_line() {
        let mut fault = localized(
            r#"<fault xsi:type="CnsFault">
                 <faultCause><fault xsi:type="vim25:InvalidState">
                   <faultMessage><key>msg.disk.ctk</key><message>Change tracking
                     is on.</message></faultMessage>
                 </fault></faultCause>
                 <reason>VSLM task failed</reason>
               </fault><localizedMessage>CNS: VSLM task failed</localizedMessage>"#,
        );
        fault.operation_id = Some("4f2a".into());
        assert!(fault.is(&FaultKind::InvalidState));
        let summary = "CnsAttachVolume failed with CnsFault: CNS: VSLM task failed, \
                       caused by InvalidState: Change tracking is on.";
        assert_eq!(fault.to_string(), format!("{summary} (operation 4f2a)"));
        assert_eq!(Error::from(fault).summary(), summary);
    }

    #[test]
    fn faults_carry_their_ids() {
        let cases = [
            (
                "CnsAlreadyRegisteredFault",
                "<volumeId><id>v</id></volumeId>",
                FaultKind::AlreadyRegistered("v".into()),
            ),
            ("CnsAlreadyRegisteredFault", "", FaultKind::Other),
            (
                "CnsSnapshotCreatedFault",
                "<SnapshotId><id>s</id></SnapshotId>",
                FaultKind::SnapshotCreated("s".into()),
            ),
            ("vim.fault.NotFound", "", FaultKind::NotFound),
            ("InvalidType", "", FaultKind::MethodUnknown),
            ("InvalidClientCertificate", "", FaultKind::InvalidLogin),
        ];
        for (name, fields, kind) in cases {
            assert_eq!(
                localized(&format!(r#"<fault xsi:type="{name}">{fields}</fault>"#)).kind,
                kind
            );
        }
    }

    #[test]
    fn losing_the_host_is_not_a_refusal() {
        for name in ["HostCommunication", "HostNotConnected", "HostNotReachable"] {
            let error = Error::from(localized(&format!(r#"<fault xsi:type="{name}"/>"#)));
            assert!(
                matches!(error, Error::Unknown(Unknown::Interrupted(_))),
                "{error:?}"
            );
        }
    }
}
