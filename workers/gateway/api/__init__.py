"""The routes that programs call, and their OpenAPI document."""
