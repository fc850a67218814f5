//! Settings from any source, and their conversion to types. A value never appears in a message.

use std::collections::BTreeMap;

use super::error::{ConfigError, Origin};

pub type Environment = BTreeMap<String, String>;

pub fn environment() -> Environment {
    let variables = std::env::vars_os();
    variables
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

#[derive(Clone)]
struct Setting {
    /// `None` for a key with no `=`.
    value: Option<String>,
    origin: Origin,
}

/// One section's settings, by key.
#[derive(Clone, Default)]
pub(super) struct Section(BTreeMap<String, Setting>);

impl Section {
    pub fn set(&mut self, key: &str, value: Option<String>, origin: Origin) {
        self.0.insert(key.to_owned(), Setting { value, origin });
    }

    /// Takes from `defaults` what is unset or empty here.
    pub fn or(mut self, defaults: &Self) -> Self {
        self.0.retain(|_, it| it.value.as_deref() != Some(""));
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
        let if_plain = |text: &str| (!text.contains(char::is_control)).then(|| text.to_owned());
        self.get(key, expected, if_plain)
    }

    pub fn text_up_to(&self, key: &str, max_bytes: usize) -> Result<Option<String>, ConfigError> {
        let fits = |text: &str| (text.len() <= max_bytes).then_some(());
        self.get(key, &format!("at most {max_bytes} bytes long"), fits)?;
        self.text(key)
    }

    pub fn flag(&self, key: &str) -> Result<bool, ConfigError> {
        if self.0.get(key).is_some_and(|it| it.value.is_none()) {
            return Ok(true);
        }
        let parse = |text: &str| match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" | "t" => Some(true),
            "false" | "no" | "off" | "0" | "f" => Some(false),
            _ => None,
        };
        Ok(self.get(key, "true or false", parse)?.unwrap_or_default())
    }

    /// As in the driver, zero means unset.
    pub fn count(&self, key: &str) -> Result<Option<usize>, ConfigError> {
        let parse = |text: &str| match text.strip_prefix("0x") {
            Some(hex) => usize::from_str_radix(hex, 16).ok(),
            None => text.parse().ok(),
        };
        let count = self.get(key, "a whole number", parse);
        Ok(count?.filter(|count| *count > 0))
    }

    pub fn list(&self, key: &str, separator: char) -> Result<Vec<String>, ConfigError> {
        let text = self.text(key)?.unwrap_or_default();
        let items = text.split(separator).map(|item| item.trim().to_owned());
        Ok(items.filter(|item| !item.is_empty()).collect())
    }
}
