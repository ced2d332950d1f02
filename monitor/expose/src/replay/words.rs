//! A command's words in JSON: strings, or arrays of bytes where they are not UTF-8.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Word {
    Text(String),
    Bytes(Vec<u8>),
}

pub fn serialize<S: Serializer>(words: &[OsString], serializer: S) -> Result<S::Ok, S::Error> {
    let word = |word: &OsString| word.clone().into_string().map_or_else(|it| Word::Bytes(it.into_vec()), Word::Text);
    serializer.collect_seq(words.iter().map(word))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<OsString>, D::Error> {
    let word = |word| match word {
        Word::Text(text) => OsString::from(text),
        Word::Bytes(bytes) => OsString::from_vec(bytes),
    };
    let words: Vec<_> = Vec::deserialize(deserializer)?.into_iter().map(word).collect();
    if words.is_empty() { Err(de::Error::invalid_length(0, &"a command")) } else { Ok(words) }
}
