//! Writes XML the way EC2 does: nested elements, lists of `<item>`, and no attributes.

use std::fmt::Write;

/// A run of sibling elements.
#[derive(Clone, Default)]
pub(super) struct Xml(pub String);

/// `xml! { "name" => value, ... }` writes the elements in order. salt-cloud reads replies by position.
macro_rules! xml {
    ($($name:expr => $value:expr),* $(,)?) => {
        $crate::sim::xml::Xml::default()$(.with($name, &$value))*
    };
}
pub(super) use xml;

impl Xml {
    pub fn with(mut self, name: &str, value: &impl Element) -> Self {
        value.write(name, &mut self.0);
        self
    }

    pub fn then(mut self, more: Xml) -> Self {
        self.0.push_str(&more.0);
        self
    }
}

pub(super) trait Element {
    fn write(&self, name: &str, out: &mut String);
}

impl Element for Xml {
    fn write(&self, name: &str, out: &mut String) {
        let _ = match self.0.as_str() {
            "" => write!(out, "<{name}/>"),
            inner => write!(out, "<{name}>{inner}</{name}>"),
        };
    }
}

impl Element for str {
    fn write(&self, name: &str, out: &mut String) {
        Xml(self.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")).write(name, out);
    }
}

impl<T: Element + ?Sized> Element for &T {
    fn write(&self, name: &str, out: &mut String) {
        (**self).write(name, out);
    }
}

impl<T: Element> Element for Option<T> {
    fn write(&self, name: &str, out: &mut String) {
        if let Some(value) = self {
            value.write(name, out);
        }
    }
}

impl<T: Element> Element for Vec<T> {
    fn write(&self, name: &str, out: &mut String) {
        self.iter().fold(Xml::default(), |items, item| items.with("item", item)).write(name, out);
    }
}

impl Element for jiff::Timestamp {
    fn write(&self, name: &str, out: &mut String) {
        format!("{self:.3}").as_str().write(name, out);
    }
}

macro_rules! displayed {
    ($($type:ty),*) => {$(
        impl Element for $type {
            fn write(&self, name: &str, out: &mut String) {
                self.to_string().as_str().write(name, out);
            }
        }
    )*};
}
displayed!(String, bool, i32, u32, usize, std::net::Ipv4Addr);

/// EC2 leaves an empty tag set out.
pub(super) fn tag_set(tags: &super::Tags) -> Option<Vec<Xml>> {
    (!tags.is_empty())
        .then(|| tags.iter().map(|(key, value)| xml! { "key" => key, "value" => value }).collect())
}

pub(super) fn done() -> Xml {
    xml! { "return" => true }
}
