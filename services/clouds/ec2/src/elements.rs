//! Reads XML in one pass, element by element. A document that ends early is an error.

use std::borrow::Cow;

use aws_sdk_ec2::error::BoxError;
use quick_xml::{
    Reader,
    escape::resolve_xml_entity,
    events::{BytesRef, Event},
};

pub type Read<T = ()> = Result<T, BoxError>;

pub struct Elements<'a> {
    reader: Reader<&'a [u8]>,
    /// How many elements are open.
    depth: usize,
}

impl<'a> Elements<'a> {
    /// Enters the root element, and gives its name.
    pub fn of(xml: &'a str) -> Read<(Self, String)> {
        let mut reader = Reader::from_str(xml);
        reader.config_mut().expand_empty_elements = true;
        let mut elements = Self { reader, depth: 0 };
        loop {
            if let Event::Start(root) = elements.next()? {
                let name: &str = root.local_name().into_inner();
                return Ok((elements, name.into()));
            }
        }
    }

    /// Visits each child of the present element, by its name. What a visit leaves unread is skipped.
    pub fn children(&mut self, mut visit: impl FnMut(&mut Self, &str) -> Read) -> Read {
        let own = self.depth;
        while self.depth >= own {
            if let Event::Start(child) = self.next()?
                && self.depth == own + 1
            {
                visit(self, child.local_name().as_ref())?;
            }
        }
        Ok(())
    }

    /// The members of a set.
    pub fn items<T>(&mut self, read: impl Fn(&mut Self) -> Read<Option<T>>) -> Read<Vec<T>> {
        let mut items = Vec::new();
        self.children(|xml, _| read(xml).map(|item| items.extend(item)))?;
        Ok(items)
    }

    /// The text of the present element. None if it is empty.
    pub fn text(&mut self) -> Read<Option<String>> {
        let (own, mut text) = (self.depth, String::new());
        while self.depth >= own {
            match self.next()? {
                Event::Text(part) => text.push_str(&part),
                Event::CData(part) => text.push_str(&part),
                Event::GeneralRef(reference) => text.push_str(&resolve(&reference)?),
                _ => {}
            }
        }
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    /// The texts of these children.
    pub fn texts<const N: usize>(&mut self, names: [&str; N]) -> Read<[Option<String>; N]> {
        let mut texts = [const { None }; N];
        self.children(|xml, name| {
            if let Some(position) = names.iter().position(|wanted| *wanted == name) {
                texts[position] = xml.text()?;
            }
            Ok(())
        })?;
        Ok(texts)
    }

    pub fn text_of(&mut self, child: &str) -> Read<Option<String>> {
        self.texts([child]).map(|[text]| text)
    }

    fn next(&mut self) -> Read<Event<'a>> {
        let event = self.reader.read_event().map_err(|_| "it is not well-formed XML")?;
        match event {
            Event::Start(_) => self.depth += 1,
            Event::End(_) => self.depth -= 1,
            Event::Eof if self.depth == 0 => return Err("it holds no XML".into()),
            Event::Eof => return Err("it ends early".into()),
            _ => {}
        }
        Ok(event)
    }
}

/// What `&amp;` or `&#38;` stands for.
pub fn resolve(reference: &BytesRef) -> Read<Cow<'static, str>> {
    Ok(match reference.resolve_char_ref()? {
        Some(character) => character.to_string().into(),
        None => resolve_xml_entity(reference).ok_or("an unknown entity")?.into(),
    })
}
