// Starts `tilec --lsp` for .tile files.
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

/** @type {LanguageClient | undefined} */
let client;

exports.activate = () => {
  const command = vscode.workspace.getConfiguration("tile").get("compiler");
  const documentSelector = [{ scheme: "file", language: "tile" }];
  client = new LanguageClient("tile", "Tile", { command, args: ["--lsp"] }, { documentSelector });
  return client.start();
};

exports.deactivate = () => client?.stop();
