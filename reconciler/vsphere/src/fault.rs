//! vCenter's faults, which have one shape whether they come from a call, a task or a volume's result.

use std::{fmt, iter};

use crate::error::one_line;
use crate::ids::{MoRef, SnapshotId, VolumeId};
use crate::soap::Element;

/// How many of a fault's causes, and of its messages, go into its one line.
const MAX_SHOWN: usize = 5;

/// The faults that a caller can act on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum FaultKind {
    /// Holds the name of what exists.
    AlreadyExists(String),
    /// CNS already has the disk, under this id.
    AlreadyRegistered(VolumeId),
    /// The `changeVersion` of a reconfigure is out of date.
    ConcurrentAccess,
    FileLocked,
    FileNotFound,
    /// The work was cancelled, timed out or lost its host, at an unknown point.
    Interrupted,
    /// Holds the name of the argument, which may be empty.
    InvalidArgument(String),
    InvalidLogin,
    InvalidState,
    ManagedObjectNotFound(MoRef),
    /// The server does not know the method, or could not read the request.
    MethodUnknown,
    NoPermission,
    NotAuthenticated,
    NotFound,
    /// The disk exists, but CNS does not have it.
    NotRegistered,
    NotSupported,
    ResourceInUse,
    /// The snapshot was taken but CNS failed to record it. Trying again would leak another.
    SnapshotCreated(SnapshotId),
    SnapshotNotFound,
    TaskInProgress,
    VolumeNotFound,
    #[default]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fault {
    /// The method that failed.
    pub method: &'static str,
    pub kind: FaultKind,
    /// vCenter's name for the fault's type, such as `CnsFault`.
    pub name: String,
    pub message: String,
    /// Keys of the fault's messages, such as `msg.snapshot.vigor.revert.errorFcd`, which do not depend on the locale.
    pub message_keys: Vec<String>,
    pub cause: Option<Box<Fault>>,
    /// What to search vCenter's own logs for.
    pub operation_id: Option<String>,
}

impl Fault {
    /// This fault, then its cause, and so on.
    pub fn chain(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |fault| fault.cause.as_deref())
    }

    /// Whether this fault or one of its causes is of that kind.
    pub fn is(&self, kind: &FaultKind) -> bool {
        self.chain().any(|fault| fault.kind == *kind)
    }

    pub(crate) fn summary(&self) -> String {
        let chain: Vec<_> = self.chain().take(MAX_SHOWN).map(Self::describe).collect();
        format!("{} failed with {}", self.method, chain.join(", caused by "))
    }

    fn describe(&self) -> String {
        match self.message.as_str() {
            "" => self.name.clone(),
            message => format!("{}: {message}", self.name),
        }
    }

    /// Reads the `Fault` element of a SOAP body.
    pub(crate) fn from_soap(method: &'static str, soap: Element<'_>) -> Self {
        let detail = soap
            .child("detail")
            .and_then(|detail| detail.elements().next());
        Self::read(method, detail, soap.text_of("faultstring"))
    }

    /// Reads a `LocalizedMethodFault`, the form that a fault has inside a reply.
    pub(crate) fn from_localized(method: &'static str, localized: Element<'_>) -> Self {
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
        let notes = || fault.children("faultMessage");
        let mut sentences = message.into_iter().collect::<Vec<_>>();
        let details = notes()
            .filter_map(|note| note.text_of("message"))
            .take(MAX_SHOWN);
        for detail in fault
            .text_of("reason")
            .into_iter()
            .chain(fault.text_of("privilegeId"))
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
            message_keys: notes().filter_map(|note| note.string("key")).collect(),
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

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        self.operation_id
            .as_ref()
            .map_or(Ok(()), |id| write!(f, " (operation {id})"))
    }
}

impl std::error::Error for Fault {}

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
        assert_eq!(fault.cause.as_ref().unwrap().message_keys, ["msg.disk.ctk"]);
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
