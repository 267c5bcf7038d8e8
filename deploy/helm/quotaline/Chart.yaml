apiVersion: v2
name: quotaline
description: A fast rate-limit decision service for gRPC clients and Envoy
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
