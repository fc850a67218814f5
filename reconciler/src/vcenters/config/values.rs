//! Settings from any source, and their conversion to types. A value never appears in a message.

use std::collections::BTreeMap;

use super::{ConfigError, Origin};

#[derive(Clone)]
pub(super) struct Setting {
    /// `None` for a key with no `=`.
    pub value: Option<String>,
    pub origin: Origin,
}

/// One section's settings, by key.
#[derive(Clone, Default)]
pub(super) struct Section(BTreeMap<String, Setting>);

impl Section {
    pub fn set(&mut self, key: &str, setting: Setting) {
        self.0.insert(key.to_owned(), setting);
    }

    /// Takes from `defaults` what is unset or empty here.
    pub fn or(mut self, defaults: &Self) -> Self {
        self.0
            .retain(|_, setting| setting.value.as_deref() != Some(""));
        for (key, setting) in &defaults.0 {
            self.0.entry(key.clone()).or_insert_with(|| setting.clone());
        }
        self
    }

    pub fn origin(&self, key: &str) -> Option<&Origin> {
        self.0.get(key).map(|setting| &setting.origin)
    }

    /// An empty value counts as unset. `convert` gives `None` for one that is not what `expected` describes.
    pub fn get<T>(
        &self,
        key: &str,
        expected: &str,
        convert: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, ConfigError> {
        let Some(Setting { value, origin }) = self.0.get(key) else {
            return Ok(None);
        };
        match value.as_deref() {
            None => Err(origin.error(format!("{key} has no value; write {key} = \"...\""))),
            Some("") => Ok(None),
            Some(value) => convert(value)
                .map(Some)
                .ok_or_else(|| origin.error(format!("{key} must be {expected}"))),
        }
    }

    /// Text that is safe to show and to send.
    pub fn text(&self, key: &str) -> Result<Option<String>, ConfigError> {
        let expected = r"free of control characters; inside quotes \t and \n are such characters, and \\ is a backslash";
        self.get(key, expected, |text| {
            (!text.contains(char::is_control)).then(|| text.to_owned())
        })
    }

    pub fn text_up_to(&self, key: &str, max_bytes: usize) -> Result<Option<String>, ConfigError> {
        self.get(key, &format!("at most {max_bytes} bytes long"), |text| {
            (text.len() <= max_bytes).then_some(())
        })?;
        self.text(key)
    }

    pub fn flag(&self, key: &str) -> Result<bool, ConfigError> {
        if self
            .0
            .get(key)
            .is_some_and(|setting| setting.value.is_none())
        {
            return Ok(true);
        }
        let flag = self.get(key, "true or false", |text| {
            match text.to_ascii_lowercase().as_str() {
                "true" | "yes" | "on" | "1" | "t" => Some(true),
                "false" | "no" | "off" | "0" | "f" => Some(false),
                _ => None,
            }
        });
        Ok(flag?.unwrap_or_default())
    }

    /// As in the driver, zero means unset.
    pub fn count(&self, key: &str) -> Result<Option<usize>, ConfigError> {
        let count = self.get(key, "a whole number", |text| {
            match text.strip_prefix("0x") {
                Some(hex) => usize::from_str_radix(hex, 16).ok(),
                None => text.parse().ok(),
            }
        });
        Ok(count?.filter(|count| *count > 0))
    }

    pub fn list(&self, key: &str, separator: char) -> Result<Vec<String>, ConfigError> {
        let text = self.text(key)?.unwrap_or_default();
        Ok(text
            .split(separator)
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .map(str::to_owned)
            .collect())
    }
}
