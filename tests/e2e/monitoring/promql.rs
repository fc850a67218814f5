//! The names that a query uses. Whether it parses is for Prometheus to say.

/// The words that are followed by a list of labels.
const GROUPINGS: [&str; 6] = [
    "by",
    "without",
    "on",
    "ignoring",
    "group_left",
    "group_right",
];
const KEYWORDS: [&str; 5] = ["and", "or", "unless", "offset", "bool"];

#[derive(Default)]
pub struct Names<'a> {
    /// Each metric, with its matchers.
    pub selectors: Vec<&'a str>,
    /// Such as `by`, with its labels.
    pub groupings: Vec<(&'a str, Vec<&'a str>)>,
}

impl<'a> Names<'a> {
    pub fn of(query: &'a str) -> Self {
        let (mut names, mut rest) = (Self::default(), query);
        while let Some(first) = rest.chars().next() {
            let (word, after) = rest.split_at(word_length(rest));
            let next = after.trim_start();
            let length = if word.is_empty() {
                match first {
                    '[' => through(rest, ']'),
                    '"' => 1 + through(&rest[1..], '"'),
                    _ => first.len_utf8(),
                }
            } else if GROUPINGS.contains(&word) && next.starts_with('(') {
                let length = through(rest, ')');
                let list = rest[word.len()..length]
                    .split(['(', ',', ')'])
                    .map(str::trim);
                (names.groupings).push((word, list.filter(|it| !it.is_empty()).collect()));
                length
            } else if first.is_ascii_digit()
                || KEYWORDS.contains(&word)
                || next.starts_with('(')
                || matches!(&next[..word_length(next)], "by" | "without")
            {
                word.len()
            } else {
                let length = if next.starts_with('{') {
                    through(rest, '}')
                } else {
                    word.len()
                };
                names.selectors.push(&rest[..length]);
                length
            };
            rest = &rest[length..];
        }
        names
    }

    /// Whether no aggregation drops this label.
    pub fn keep(&self, label: &str) -> bool {
        self.groupings.iter().all(|(word, labels)| match *word {
            "by" => labels.contains(&label),
            "without" => !labels.contains(&label),
            _ => true,
        })
    }
}

/// The words that follow `opening` in a template, such as `{{` in a legend.
pub fn placeholders<'a>(template: &'a str, opening: &'a str) -> impl Iterator<Item = &'a str> {
    let rests = template.split(opening).skip(1).map(str::trim_start);
    rests.map(|rest| &rest[..word_length(rest)])
}

fn word_length(text: &str) -> usize {
    let end = text.find(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    end.unwrap_or(text.len())
}

fn through(text: &str, closing: char) -> usize {
    text.find(closing).map_or(text.len(), |at| at + 1)
}
