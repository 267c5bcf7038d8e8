//! The README and the docs, taken apart.

use super::{files_in, read};

pub struct Page {
    pub path: String,
    /// All but the blocks.
    pub prose: String,
    pub blocks: Vec<Block>,
}

/// What stands between two fences.
pub struct Block {
    pub language: String,
    pub text: String,
}

pub fn pages() -> Vec<Page> {
    files_in("docs", "md").into_iter().chain(["README.md".into()]).map(Page::read).collect()
}

impl Page {
    pub fn read(path: String) -> Self {
        let (mut prose, mut blocks) = (String::new(), Vec::new());
        for (position, part) in read(&path).split("\n```").enumerate() {
            match part.split_once('\n').filter(|_| position % 2 == 1) {
                Some((language, text)) => blocks.push(Block::new(language, text)),
                None => prose.push_str(part),
            }
        }
        Self { path, prose, blocks }
    }

    /// What links can name after `#`.
    pub fn anchors(&self) -> impl Iterator<Item = String> {
        let headings = self.prose.lines().filter_map(|line| line.strip_prefix('#'));
        headings.map(|heading| {
            let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
            words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
        })
    }
}

impl Block {
    /// A line of limits by itself gets a policy around it.
    fn new(language: &str, text: &str) -> Self {
        let policy =
            if text.starts_with("limits =") { "[[policy]]\ndomain = 'api'\nname = 'all'\n" } else { "" };
        Self { language: language.into(), text: format!("{policy}{text}\n") }
    }

    /// Whether it is a file for Quotaline in this language, and not one for Cargo, Envoy or a gateway.
    pub fn is_configuration(&self, language: &str) -> bool {
        let has = |start: &str| self.text.lines().any(|line| line.starts_with(start));
        self.language == language
            && match language {
                "toml" => !has("[dependencies]"),
                "yaml" => has("domain:") || has("rate_limiting:"),
                "json" => self.text.contains("\"http_polling\""),
                _ => false,
            }
    }

    /// Each with the lines that continue it, and without the output that a `console` block shows.
    pub fn commands(&self) -> Vec<String> {
        let (mut commands, mut lines) = (Vec::new(), self.text.lines());
        while let Some(line) = lines.next() {
            let first = match self.language.as_str() {
                "sh" => Some(line).filter(|line| !line.is_empty() && !line.starts_with('#')),
                "console" => line.strip_prefix("$ "),
                _ => None,
            };
            let Some(mut command) = first.map(str::to_owned) else { continue };
            let end =
                command.split_once("<<").map(|(_, word)| format!("\n{}", word.trim_matches(['\'', ' '])));
            while command.ends_with('\\') || end.as_ref().is_some_and(|end| !command.ends_with(end)) {
                command = format!("{command}\n{}", lines.next().expect("the rest of a command"));
            }
            commands.push(command);
        }
        commands
    }
}
