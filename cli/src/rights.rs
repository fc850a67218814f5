//! Reads that the user may lack the right to make.

use volwarden_shared::ObjectError;

pub(crate) fn is_forbidden(error: &ObjectError) -> bool {
    error.status().is_some_and(|status| status.code == 403)
}

pub(crate) fn if_allowed<T>(read: Result<T, ObjectError>) -> Result<Option<T>, ObjectError> {
    match read {
        Err(error) if is_forbidden(&error) => Ok(None),
        read => read.map(Some),
    }
}

/// The same, for a read through kube's own client.
pub(crate) fn unless_forbidden<T>(read: kube::Result<T>) -> kube::Result<Option<T>> {
    match read {
        Err(kube::Error::Api(status)) if status.code == 403 => Ok(None),
        read => read.map(Some),
    }
}
