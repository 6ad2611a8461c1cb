//! What a target is given.

use std::{fs, io, path::Path};

/// Saved, it is a folder with the file `choices` and a file for each part: `0`, `1` and so on.
#[derive(Clone)]
pub(crate) struct Input {
    /// Seeds the choice of options.
    pub(crate) choices: u64,
    /// Never empty. Each target says what its parts are, and takes any bytes for each.
    pub(crate) parts: Vec<Vec<u8>>,
}

impl Input {
    pub(crate) fn save(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("choices"), self.choices.to_string())?;
        let mut parts = self.parts.iter().enumerate();
        parts.try_for_each(|(index, part)| fs::write(folder.join(index.to_string()), part))
    }

    pub(crate) fn load(folder: &Path) -> anyhow::Result<Self> {
        let choices = fs::read_to_string(folder.join("choices"))?.trim().parse()?;
        let mut parts = vec![fs::read(folder.join("0"))?];
        parts.extend((1..).map_while(|index: u32| fs::read(folder.join(index.to_string())).ok()));
        Ok(Self { choices, parts })
    }

    /// As a file of a corpus: the choices, and then each part after its size.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.choices.to_le_bytes().to_vec();
        for part in &self.parts {
            bytes.extend((part.len() as u32).to_le_bytes());
            bytes.extend(part);
        }
        bytes
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (choices, mut rest) = bytes.split_first_chunk()?;
        let mut parts = Vec::new();
        while parts.is_empty() || !rest.is_empty() {
            let (size, body) = rest.split_first_chunk()?;
            let (part, after) = body.split_at_checked(u32::from_le_bytes(*size) as usize)?;
            parts.push(part.to_vec());
            rest = after;
        }
        Some(Self { choices: u64::from_le_bytes(*choices), parts })
    }

    pub(crate) fn size(&self) -> usize {
        self.parts.iter().map(Vec::len).sum()
    }

    /// Cuts ever smaller stretches out of each part, and keeps each cut after which the input
    /// `still_fails`. That returns `None` to stop.
    pub(crate) fn shrink(&mut self, mut still_fails: impl FnMut(&Self) -> Option<bool>) {
        let mut step = self.size().next_power_of_two();
        while step > 0 {
            for index in 0..self.parts.len() {
                let mut end = self.parts[index].len();
                while end > 0 {
                    let (start, mut smaller) = (end.saturating_sub(step), self.clone());
                    smaller.parts[index].drain(start..end);
                    match still_fails(&smaller) {
                        None => return,
                        Some(true) => *self = smaller,
                        Some(false) => {}
                    }
                    end = start;
                }
            }
            step /= 2;
        }
    }
}
