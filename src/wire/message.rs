//! One JSON-RPC message, read in a single pass. Every field is a slice of the line.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::dialect::Dialect;

#[derive(Debug)]
pub enum Message<'a> {
    Request(Request<'a>),
    Notification(Notification<'a>),
    Response(Response<'a>),
}

#[derive(Debug)]
pub struct Request<'a> {
    pub line: &'a str,
    /// As JSON text, so `1` and `"1"` differ.
    pub id: &'a str,
    pub method: Cow<'a, str>,
    pub params: Params<'a>,
}

#[derive(Debug)]
pub struct Notification<'a> {
    pub line: &'a str,
    pub method: Cow<'a, str>,
    pub params: Params<'a>,
}

#[derive(Debug)]
pub struct Response<'a> {
    pub line: &'a str,
    /// Absent where the peer could not read the request's id.
    pub id: Option<&'a str>,
    /// Absent in an error response.
    pub result: Option<ResultFields<'a>>,
}

/// The members of `params` that the proxy reads.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Params<'a> {
    #[serde(borrow)]
    pub name: Option<&'a RawValue>,
    pub idempotency_key: Option<&'a RawValue>,
    pub request_id: Option<&'a RawValue>,
    pub thread_id: Option<&'a RawValue>,
    pub reason: Option<&'a RawValue>,
    pub progress_token: Option<&'a RawValue>,
    pub progress: Option<&'a RawValue>,
    pub total: Option<&'a RawValue>,
    pub message: Option<&'a RawValue>,
    #[serde(rename = "_meta", deserialize_with = "any_value")]
    pub meta: Meta<'a>,
}

/// The members of `_meta` that the proxy reads.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Meta<'a> {
    #[serde(borrow, rename = "progressToken")]
    pub progress_token: Option<&'a RawValue>,
    #[serde(rename = "io.modelcontextprotocol/subscriptionId")]
    pub subscription: Option<&'a RawValue>,
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    pub protocol_version: Option<&'a RawValue>,
    #[serde(rename = "io.modelcontextprotocol/clientInfo")]
    pub client_info: Option<&'a RawValue>,
    #[serde(rename = "threadId")]
    pub codex_thread: Option<&'a RawValue>,
    #[serde(rename = "openai/session")]
    pub chatgpt_session: Option<&'a RawValue>,
}

/// The members of `result` that the proxy reads.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResultFields<'a> {
    #[serde(borrow)]
    pub is_error: Option<&'a RawValue>,
    pub result_type: Option<&'a RawValue>,
    pub task: Option<&'a RawValue>,
    #[serde(rename = "_meta", deserialize_with = "any_value")]
    pub meta: Meta<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope<'a> {
    jsonrpc: Option<IgnoredAny>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<Method<'a>>,
    #[serde(deserialize_with = "any_value")]
    params: Params<'a>,
    #[serde(deserialize_with = "present")]
    result: Option<ResultFields<'a>>,
    error: Option<IgnoredAny>,
}

/// Serde borrows a `Cow` only where it is a field of its own.
#[derive(Deserialize)]
struct Method<'a>(#[serde(borrow)] Cow<'a, str>);

/// Why a line is not a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    NotUtf8,
    NotJson,
    NotJsonRpc,
    Oversized(u64),
}

impl<'a> Message<'a> {
    /// For a line that has been taken for a message before, in either dialect.
    pub fn parse(line: &'a str) -> Result<Message<'a>, Malformed> {
        Message::read(line, Dialect::AppServer)
    }

    pub fn read(line: &'a str, dialect: Dialect) -> Result<Message<'a>, Malformed> {
        let is_marked =
            |envelope: &Envelope<'_>| envelope.jsonrpc.is_some() || dialect != Dialect::Mcp;
        let envelope = match serde_json::from_str::<Envelope<'a>>(line) {
            // A server's JSON log line can have an `id` and a `result` too.
            Ok(envelope) if is_marked(&envelope) && line.starts_with('{') => envelope,
            _ if serde_json::from_str::<IgnoredAny>(line).is_ok() => {
                return Err(Malformed::NotJsonRpc);
            }
            _ => return Err(Malformed::NotJson),
        };
        let Envelope { id, method, params, result, error, .. } = envelope;
        match (id.map(RawValue::get), method) {
            (Some(id), Some(Method(method))) => {
                Ok(Message::Request(Request { line, id, method, params }))
            }
            (None, Some(Method(method))) => {
                Ok(Message::Notification(Notification { line, method, params }))
            }
            (id, None) if error.is_some() => {
                Ok(Message::Response(Response { line, id, result: None }))
            }
            (id, None) if result.is_some() => Ok(Message::Response(Response { line, id, result })),
            (_, None) => Err(Malformed::NotJsonRpc),
        }
    }
}

/// Decodes a member that should be a string or a number, and ignores one that is not.
pub fn decode<'a, T: Deserialize<'a>>(member: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(member?.get()).ok()
}

fn present<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    any_value(deserializer).map(Some)
}

/// Reads `T` from an object, and takes any other value as an empty one: whether that is allowed
/// is for the receiver to say.
fn any_value<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    struct AnyValue<T>(PhantomData<T>);

    macro_rules! empty_for {
        ($($visit:ident($($kind:ty)?)),*) => {
            $(fn $visit<E>(self $(, _: $kind)?) -> Result<T, E> { Ok(T::default()) })*
        };
    }

    impl<'de, T: Deserialize<'de> + Default> Visitor<'de> for AnyValue<T> {
        type Value = T;

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("any JSON value")
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
            T::deserialize(MapAccessDeserializer::new(map))
        }

        fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<T, A::Error> {
            IgnoredAny.visit_seq(items).map(|_| T::default())
        }

        empty_for!(visit_unit(), visit_bool(bool), visit_str(&str));
        empty_for!(visit_u64(u64), visit_i64(i64), visit_f64(f64));
    }

    deserializer.deserialize_any(AnyValue(PhantomData))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(line: &str) -> Result<&'static str, Malformed> {
        Message::read(line, Dialect::Mcp).map(|message| match message {
            Message::Request(_) => "request",
            Message::Notification(_) => "notification",
            Message::Response(Response { result: Some(_), .. }) => "result",
            Message::Response(_) => "error",
        })
    }

    #[test]
    fn unusual_but_valid_messages_are_recognised() {
        let deep = format!("{}{}", "[".repeat(5_000), "]".repeat(5_000));
        let deep = format!(r#"{{"jsonrpc":"2.0","id":1,"result":{{"a":{deep}}}}}"#);
        for (line, expected) in [
            (r#"{"jsonrpc":"2.0","id":0,"method":"a\/b","params":[1]}"#, "request"),
            (r#"{"jsonrpc":"2.0","method":"a","params":{"_meta":null,"name":7}}"#, "notification"),
            (r#"{"jsonrpc":"2.0","id":1,"result":null}"#, "result"),
            (r#"{"jsonrpc":"2.0","id":1,"result":{"text":"\ud83d"},"error":null}"#, "result"),
            (r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32700}}"#, "error"),
            (&deep, "result"),
        ] {
            assert_eq!(kind(line), Ok(expected), "{line}");
        }
    }

    #[test]
    fn noise_is_not_mistaken_for_a_message() {
        assert_eq!(kind("Listening on stdio"), Err(Malformed::NotJson));
        assert_eq!(kind(r#"{"level":"info","id":1,"result":"ok"}"#), Err(Malformed::NotJsonRpc));
        assert_eq!(kind(r#"["2.0",1,"ping"]"#), Err(Malformed::NotJsonRpc));
        assert_eq!(
            kind(r#"{"jsonrpc":"2.0","id":1,"id":2,"result":{}}"#),
            Err(Malformed::NotJsonRpc)
        );
    }
}
