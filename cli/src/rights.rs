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
