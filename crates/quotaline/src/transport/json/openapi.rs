//! The OpenAPI description of JSON methods, made from the same descriptors that translate them.

use serde_json::{Map, Value, json};

use super::MEDIA_TYPE;
use super::schema::{Field, Kind, Message, Schema, Shape, comment, short_name};

// The numbers of fields in descriptor.proto, by which comments are filed.
const FILE_SERVICES: i32 = 6;
const SERVICE_METHODS: i32 = 2;

/// `methods` pairs each path with the name of a gRPC method of `service`.
pub fn document(title: &str, service: &str, methods: &[(&str, &str)]) -> Value {
    let mut schemas = Map::new();
    let code = json!({ "type": "string", "description": "The gRPC status code, in lower case." });
    let properties = json!({ "code": code, "message": { "type": "string" } });
    let error = json!({ "type": "object", "required": ["code", "message"], "properties": properties });
    schemas.insert("Error".into(), error);
    let paths: Map<_, _> = methods
        .iter()
        .map(|&(path, name)| (path.into(), json!({ "post": operation(service, name, &mut schemas) })))
        .collect();
    json!({
        "openapi": "3.1.0",
        "info": { "title": title, "version": "1" },
        "paths": paths,
        "components": { "schemas": schemas },
    })
}

fn operation(service: &str, name: &str, schemas: &mut Map<String, Value>) -> Value {
    let found = Schema::get().files.iter().find_map(|file| {
        let (service_at, service) = (0..).zip(&file.service).find(|(_, it)| it.name() == service)?;
        let (method_at, method) = (0..).zip(&service.method).find(|(_, it)| it.name() == name)?;
        Some((method, comment(file, &[FILE_SERVICES, service_at, SERVICE_METHODS, method_at])))
    });
    let (method, description) = found.expect("a method of the protocol");
    let content = |schema| json!({ MEDIA_TYPE: { "schema": schema } });
    let [input, output] = [method.input_type(), method.output_type()]
        .map(|name| content(describe(Schema::named(short_name(name)), schemas)));
    json!({
        "operationId": name,
        "description": description,
        "requestBody": { "required": true, "content": input },
        "responses": {
            "200": { "description": "The answer.", "content": output },
            "default": { "description": "Why there is no answer.", "content": content(reference("Error")) },
        },
    })
}

fn reference(name: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{name}") })
}

/// Adds `message` and all that it holds to `schemas`, and gives a reference to it.
fn describe(message: &Message, schemas: &mut Map<String, Value>) -> Value {
    if !schemas.contains_key(&message.name) {
        // It takes its place first, in case it holds itself.
        schemas.insert(message.name.clone(), Value::Null);
        let properties: Map<_, _> =
            message.fields.iter().map(|field| (field.name.clone(), property(field, schemas))).collect();
        schemas[&message.name] =
            noted(json!({ "type": "object", "properties": properties }), &message.comment);
    }
    reference(&message.name)
}

fn property(field: &Field, schemas: &mut Map<String, Value>) -> Value {
    let item = match &field.kind {
        Kind::Text => json!({ "type": "string" }),
        Kind::Bytes => json!({ "type": "string", "contentEncoding": "base64" }),
        Kind::Bool => json!({ "type": "boolean" }),
        Kind::Double => json!({ "type": "number" }),
        Kind::Integer { least: 0, .. } => json!({ "type": "integer", "format": "int64", "minimum": 0 }),
        Kind::Integer { .. } => json!({ "type": "integer", "format": "int64" }),
        Kind::Enum(values) => {
            json!({ "type": "string", "enum": Vec::from_iter(values.iter().map(|it| &it.0)) })
        }
        Kind::Duration => json!({ "type": "string", "pattern": r"^-?[0-9]+(\.[0-9]{1,9})?s$" }),
        Kind::Timestamp => json!({ "type": "string", "format": "date-time" }),
        Kind::Message(position) => describe(Schema::at(*position), schemas),
    };
    let schema = match field.shape {
        Shape::Plain | Shape::Optional => item,
        Shape::List => json!({ "type": "array", "items": item }),
        Shape::Map => json!({ "type": "object", "additionalProperties": item }),
    };
    noted(schema, &field.comment)
}

fn noted(mut schema: Value, comment: &str) -> Value {
    if !comment.is_empty() {
        schema["description"] = comment.into();
    }
    schema
}
