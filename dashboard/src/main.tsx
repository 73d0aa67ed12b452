import { createRoot } from "react-dom/client";
// Before the pages, whose own styles build on these.
import "./styles/index.css";
import { App } from "./shell/App";

const root = document.getElementById("root");
if (root) createRoot(root).render(<App />);
