//! Values that many entries point to, stored once in each page of the log.

use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Map;

/// An `Arc` whose sharing survives [`encode`] and [`decode`].
#[derive(Debug)]
pub struct Interned<T>(pub Arc<T>);

// Serde gives no way to pass state down, so the page in progress keeps its tables here.
thread_local! {
    static WRITTEN: RefCell<Map<usize, u32>> = RefCell::default();
    static READ: RefCell<Map<u32, Arc<dyn Any + Send + Sync>>> = RefCell::default();
}

pub fn encode<T: Serialize + ?Sized>(page: &T) -> postcard::Result<Vec<u8>> {
    let bytes = postcard::to_extend(page, Vec::with_capacity(1024));
    WRITTEN.with_borrow_mut(Map::clear);
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> postcard::Result<T> {
    let page = postcard::from_bytes(bytes);
    READ.with_borrow_mut(Map::clear);
    page
}

impl<T> Interned<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Clone for Interned<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> std::ops::Deref for Interned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Serialize> Serialize for Interned<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (number, is_new) = WRITTEN.with_borrow_mut(|written| {
            let next = written.len() as u32;
            let number = *written.entry(Arc::as_ptr(&self.0).addr()).or_insert(next);
            (number, number == next)
        });
        (number, is_new.then_some(&*self.0)).serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de> + Send + Sync + 'static> Deserialize<'de> for Interned<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (number, value) = <(u32, Option<T>)>::deserialize(deserializer)?;
        let value = READ.with_borrow_mut(|read| {
            if let Some(value) = value {
                read.insert(number, Arc::new(value));
            }
            read.get(&number)?.clone().downcast().ok()
        });
        value.map(Self).ok_or_else(|| D::Error::custom("a page refers to a value that it does not hold"))
    }
}
