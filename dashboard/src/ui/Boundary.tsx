import { Component, type ReactNode } from "react";
import { LoadError } from "./Loaded";

/** Keeps a page that cannot be drawn from taking the rest of the dashboard with it. */
export class Boundary extends Component<{ children: ReactNode }, { error: Error | null }> {
  state = { error: null as Error | null };

  static getDerivedStateFromError = (error: Error) => ({ error });

  render() {
    const { error } = this.state;
    if (!error) return this.props.children;
    return (
      <div className="card">
        <LoadError error={error} onRetry={() => location.reload()} />
      </div>
    );
  }
}
