version: v2
lint:
  use: [STANDARD]
  except:
    # Several calls share `Query` and `Answer`, so that one codec serves them all.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_REQUEST_STANDARD_NAME
    - RPC_RESPONSE_STANDARD_NAME
    - SERVICE_SUFFIX
  ignore_only:
    # It mirrors another protocol, whose messages would clash with ours in one package.
    DIRECTORY_SAME_PACKAGE: [nearvote/v1]
    PACKAGE_DIRECTORY_MATCH: [nearvote/v1/inference.proto]
    PACKAGE_VERSION_SUFFIX: [nearvote/v1/inference.proto]
